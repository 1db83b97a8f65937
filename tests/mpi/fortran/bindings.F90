! Windows through one of the three Fortran bindings, chosen by a macro: MPIF_H, USE_MPI or USE_MPI_F08.
! Any number of ranks.

#ifdef USE_MPI_F08
#define HANDLE(kind) type(kind)
#else
#define HANDLE(kind) integer
#endif
#define CHECK(condition) call check_line(condition, __LINE__)

module checks
#if defined(USE_MPI_F08)
  use mpi_f08
#elif defined(USE_MPI)
  use mpi
#endif
  use, intrinsic :: iso_c_binding, only: c_ptr, c_f_pointer
  implicit none
#ifdef MPIF_H
  include 'mpif.h'
#endif
  integer, parameter :: address = MPI_ADDRESS_KIND
  integer(address), parameter :: zero = 0
  integer :: rank, ranks, next, previous, ierror

contains

  subroutine check_line(condition, line)
    logical, intent(in) :: condition
    integer, intent(in) :: line
    if (condition) return
    write (0, '(a, i0, a, i0)') 'bindings.F90:', line, ': the check failed on rank ', rank
    stop 1
  end subroutine

  integer(address) function attribute(win, key)
    HANDLE(MPI_Win), intent(in) :: win
    integer, intent(in) :: key
    logical :: found
    call MPI_Win_get_attr(win, key, attribute, found, ierror)
    CHECK(found)
  end function
end module

module callbacks
  use checks
  implicit none
  ! Too wide for a default integer, so that a value cut down to one shows.
  integer(address), parameter :: wide = 2_address**40 + 5
  HANDLE(MPI_Win) :: seen_window
  integer :: calls = 0, seen_code
  integer(address) :: seen_value

contains

  subroutine on_delete(win, key, value, state, code)
    HANDLE(MPI_Win) :: win
    integer :: key, code
    integer(address) :: value, state
    CHECK(state == wide)
    calls = calls + 1
    seen_window = win
    seen_code = key
    seen_value = value
    code = MPI_SUCCESS
  end subroutine

  subroutine on_error(win, code)
    HANDLE(MPI_Win) :: win
    integer :: code
    calls = calls + 1
    seen_window = win
    seen_code = code
  end subroutine

  subroutine check_called(win)
    HANDLE(MPI_Win), intent(in) :: win
    CHECK(calls == 1 .and. seen_window == win)
    calls = 0
  end subroutine
end module

program bindings
  use callbacks
  implicit none
  call MPI_Init(ierror)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierror)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, ierror)
  next = mod(rank + 1, ranks)
  previous = mod(rank + ranks - 1, ranks)

  call each_flavor()
  call sections_and_bottom()
  call types_made_again()
  call names_and_hints()
  call keyvals()
  call error_handlers()

  call MPI_Finalize(ierror)
  if (rank == 0) write (*, '(a)') 'passed'

contains

  subroutine each_operation(win, mine, at, unit)
    HANDLE(MPI_Win), intent(in) :: win
    integer, volatile :: mine(:)
    integer(address), intent(in) :: at
    integer, intent(in) :: unit
    integer, volatile :: mark, hundred, got(6)
    integer(address) :: slot(8)
    integer :: i
    logical :: done
    HANDLE(MPI_Request) :: requests(4)
    HANDLE(MPI_Group) :: group
    slot = [(at + i * 4 / unit, i = 0, 7)]
    mine = 100
    hundred = 100
    mark = rank + 1

    call MPI_Win_fence(MPI_MODE_NOPRECEDE, win, ierror)
    call MPI_Put(mark, 1, MPI_INTEGER, next, slot(1), 1, MPI_INTEGER, win, ierror)
    call MPI_Get(got(1), 1, MPI_INTEGER, next, slot(2), 1, MPI_INTEGER, win, ierror)
    call MPI_Put(mark, 1, MPI_INTEGER, MPI_PROC_NULL, slot(2), 1, MPI_INTEGER, win, ierror)
    call MPI_Win_fence(MPI_MODE_NOSUCCEED, win, ierror)

    call MPI_Win_get_group(win, group, ierror)
    do i = 1, 2
      call MPI_Win_post(group, 0, win, ierror)
      call MPI_Win_start(group, 0, win, ierror)
      call MPI_Accumulate(mark, 1, MPI_INTEGER, next, slot(3), 1, MPI_INTEGER, MPI_SUM, win, ierror)
      call MPI_Win_complete(win, ierror)
      done = i == 1
      if (done) call MPI_Win_wait(win, ierror)
      do while (.not. done)
        call MPI_Win_test(win, done, ierror)
      end do
    end do
    call MPI_Group_free(group, ierror)
    call MPI_Win_fence(MPI_MODE_NOSUCCEED, win, ierror)

    call MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, win, ierror)
    call MPI_Get_accumulate(mark, 1, MPI_INTEGER, got(2), 1, MPI_INTEGER, next, slot(4), 1, MPI_INTEGER, &
                            MPI_MIN, win, ierror)
    call MPI_Win_flush(next, win, ierror)
    call MPI_Fetch_and_op(mark, got(3), MPI_INTEGER, next, slot(5), MPI_SUM, win, ierror)
    call MPI_Win_flush_local(next, win, ierror)
    call MPI_Compare_and_swap(mark, hundred, got(4), MPI_INTEGER, next, slot(6), win, ierror)
    call MPI_Win_unlock(next, win, ierror)
    call MPI_Barrier(MPI_COMM_WORLD, ierror)

    call MPI_Win_lock_all(0, win, ierror)
    call MPI_Rput(mark, 1, MPI_INTEGER, next, slot(7), 1, MPI_INTEGER, win, requests(1), ierror)
    call MPI_Rget(got(5), 1, MPI_INTEGER, next, slot(2), 1, MPI_INTEGER, win, requests(2), ierror)
    call MPI_Rget_accumulate(mark, 1, MPI_INTEGER, got(6), 1, MPI_INTEGER, next, slot(8), 1, MPI_INTEGER, &
                             MPI_REPLACE, win, requests(3), ierror)
    call MPI_Raccumulate(mark, 1, MPI_INTEGER, next, slot(8), 1, MPI_INTEGER, MPI_SUM, win, requests(4), ierror)
    call MPI_Waitall(4, requests, MPI_STATUSES_IGNORE, ierror)
    CHECK(all(got == 100))
    call MPI_Win_flush_local_all(win, ierror)
    call MPI_Win_flush_all(win, ierror)
    call MPI_Barrier(MPI_COMM_WORLD, ierror)
    call MPI_Win_sync(win, ierror)
    CHECK(all(mine == [0, 100, 100, 0, 100, 0, 0, 0] + [1, 0, 2, 1, 1, 1, 1, 2] * (previous + 1)))
    call MPI_Win_unlock_all(win, ierror)
    CHECK(ierror == MPI_SUCCESS)
  end subroutine

  ! In Fortran the predefined attributes are values, where C gets pointers to them.
  subroutine use_window(win, flavor, mine)
    HANDLE(MPI_Win), intent(in) :: win
    integer, intent(in) :: flavor
    integer, volatile :: mine(:)
    integer(address) :: base
    call MPI_Get_address(mine(1), base, ierror)
    CHECK(attribute(win, MPI_WIN_BASE) == base)
    CHECK(attribute(win, MPI_WIN_SIZE) == 32)
    CHECK(attribute(win, MPI_WIN_DISP_UNIT) == 4)
    CHECK(attribute(win, MPI_WIN_CREATE_FLAVOR) == flavor)
    CHECK(attribute(win, MPI_WIN_MODEL) == MPI_WIN_UNIFIED)
    call each_operation(win, mine, zero, 4)
  end subroutine

  subroutine each_flavor()
    integer(address), parameter :: bytes = 32
    integer, volatile :: own(8)
    integer, pointer, contiguous :: mine(:), theirs(:)
    integer(address) :: base, bases(0:ranks - 1), size
    integer :: unit
    type(c_ptr) :: pointer
    HANDLE(MPI_Win) :: win

    call MPI_Alloc_mem(bytes, MPI_INFO_NULL, pointer, ierror)
    call c_f_pointer(pointer, mine, [8])
    call MPI_Win_create(mine, bytes, 4, MPI_INFO_NULL, MPI_COMM_WORLD, win, ierror)
    call use_window(win, MPI_WIN_FLAVOR_CREATE, mine)
    call MPI_Win_free(win, ierror)
    CHECK(win == MPI_WIN_NULL)
    call MPI_Free_mem(mine, ierror)

    call MPI_Win_allocate(bytes, 4, MPI_INFO_NULL, MPI_COMM_WORLD, pointer, win, ierror)
    call c_f_pointer(pointer, mine, [8])
    call use_window(win, MPI_WIN_FLAVOR_ALLOCATE, mine)
    call MPI_Win_free(win, ierror)

    call MPI_Win_allocate_shared(bytes, 4, MPI_INFO_NULL, MPI_COMM_WORLD, pointer, win, ierror)
    call c_f_pointer(pointer, mine, [8])
    call use_window(win, MPI_WIN_FLAVOR_SHARED, mine)
    call MPI_Win_shared_query(win, next, size, unit, pointer, ierror)
    call c_f_pointer(pointer, theirs, [8])
    CHECK(size == bytes .and. unit == 4 .and. theirs(1) == rank + 1)
    call MPI_Win_free(win, ierror)

    call MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, win, ierror)
    CHECK(attribute(win, MPI_WIN_CREATE_FLAVOR) == MPI_WIN_FLAVOR_DYNAMIC)
    call MPI_Win_attach(win, own, bytes, ierror)
    call MPI_Get_address(own, base, ierror)
    call MPI_Allgather(base, 1, MPI_AINT, bases, 1, MPI_AINT, MPI_COMM_WORLD, ierror)
    call each_operation(win, own, bases(next), 1)
    call MPI_Win_detach(win, own, ierror)
    call MPI_Win_free(win, ierror)
  end subroutine

  subroutine sections_and_bottom()
    double precision, volatile :: grid(4, 4), source(4, 4)
    integer(address) :: column(1)
    integer :: i
    HANDLE(MPI_Datatype) :: row, absolute
    HANDLE(MPI_Win) :: win
    grid = 0
    source = reshape([(i, i = 1, 16)], [4, 4])
    call MPI_Type_vector(4, 1, 4, MPI_DOUBLE_PRECISION, row, ierror)
    call MPI_Type_commit(row, ierror)
    call MPI_Get_address(source(1, 4), column(1), ierror)
    call MPI_Type_create_hindexed(1, [4], column, MPI_DOUBLE_PRECISION, absolute, ierror)
    call MPI_Type_commit(absolute, ierror)

    call MPI_Win_create(grid, 128_address, 8, MPI_INFO_NULL, MPI_COMM_WORLD, win, ierror)
    call MPI_Win_fence(0, win, ierror)
    call MPI_Put(source(:, 2), 4, MPI_DOUBLE_PRECISION, next, zero, 1, row, win, ierror)
    call MPI_Put(MPI_BOTTOM, 1, absolute, next, zero + 1, 1, row, win, ierror)
    if (MPI_SUBARRAYS_SUPPORTED) then
      call MPI_Put(source(3, :), 4, MPI_DOUBLE_PRECISION, next, zero + 2, 1, row, win, ierror)
    else
      ! The compiler would pass a copy of a strided section, and free it before the fence.
      call MPI_Put(source(3, 1), 1, row, next, zero + 2, 1, row, win, ierror)
    end if
    call MPI_Win_fence(0, win, ierror)
    CHECK(all(grid(1, :) == [5, 6, 7, 8]))
    CHECK(all(grid(2, :) == [13, 14, 15, 16]))
    CHECK(all(grid(3, :) == [3, 7, 11, 15]))

    call MPI_Get(MPI_BOTTOM, 1, absolute, next, zero, 1, row, win, ierror)
    call MPI_Win_fence(0, win, ierror)
    CHECK(all(source(:, 4) == [5, 6, 7, 8]))
    call MPI_Win_free(win, ierror)
    call MPI_Type_free(row, ierror)
    call MPI_Type_free(absolute, ierror)
  end subroutine

  ! A freed type that had an attribute is not handed out again.
  subroutine types_made_again()
    integer, volatile :: mine(3)
    integer :: key, round
    integer(address) :: value
    logical :: found
    HANDLE(MPI_Datatype) :: pair
    HANDLE(MPI_Win) :: win
    call MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, MPI_TYPE_NULL_DELETE_FN, key, zero, ierror)
    call MPI_Win_create(mine, 12_address, 4, MPI_INFO_NULL, MPI_COMM_WORLD, win, ierror)
    do round = 1, 8
      call MPI_Type_vector(2, 1, 2, MPI_INTEGER, pair, ierror)
      call MPI_Type_commit(pair, ierror)
      call MPI_Type_get_attr(pair, key, value, found, ierror)
      CHECK(.not. found)
      if (round > 4) call MPI_Type_set_attr(pair, key, wide, ierror)
      call MPI_Win_fence(0, win, ierror)
      call MPI_Put(mine(2), 0, MPI_INTEGER, next, zero, 1, pair, win, ierror)
      call MPI_Win_fence(0, win, ierror)
      call MPI_Type_free(pair, ierror)
    end do
    call MPI_Win_free(win, ierror)
    call MPI_Type_free_keyval(key, ierror)
  end subroutine

  subroutine names_and_hints()
    character(MPI_MAX_OBJECT_NAME) :: name
    character(16) :: value
    integer :: length
    logical :: found
    HANDLE(MPI_Info) :: info
    HANDLE(MPI_Win) :: win
    call MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, win, ierror)
    call MPI_Win_set_name(win, 'halo cells   ', ierror)
    name = repeat('x', len(name))
    call MPI_Win_get_name(win, name, length, ierror)
    CHECK(name(1:1) == 'h' .and. length == 10)
#ifndef USE_MPI_F08
    ! Open MPI's mpi_f08 copies only the first character, with or without farside.
    CHECK(name == 'halo cells')
#endif

    call MPI_Info_create(info, ierror)
    call MPI_Info_set(info, 'accumulate_ordering', 'none', ierror)
    call MPI_Win_set_info(win, info, ierror)
    call MPI_Info_free(info, ierror)
    call MPI_Win_get_info(win, info, ierror)
    call MPI_Info_get(info, 'accumulate_ordering', len(value), value, found, ierror)
    CHECK(found .and. value == 'none')
    call MPI_Info_free(info, ierror)
    call MPI_Win_free(win, ierror)
  end subroutine

  subroutine keyvals()
    integer :: key, plain
    integer(address) :: value
    logical :: found
    HANDLE(MPI_Win) :: win, freed
    call MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, win, ierror)
    call MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, on_delete, key, wide, ierror)
    call MPI_Win_create_keyval(MPI_WIN_DUP_FN, MPI_WIN_NULL_DELETE_FN, plain, zero, ierror)
    call MPI_Win_set_attr(win, plain, zero - 1, ierror)
    call MPI_Win_set_attr(win, key, wide + 1, ierror)
    CHECK(attribute(win, plain) == -1)
    CHECK(attribute(win, key) == wide + 1)

    call MPI_Win_delete_attr(win, key, ierror)
    call check_called(win)
    CHECK(seen_code == key .and. seen_value == wide + 1)
    call MPI_Win_get_attr(win, key, value, found, ierror)
    CHECK(.not. found)

    call MPI_Win_set_attr(win, key, wide + 2, ierror)
    call MPI_Win_free_keyval(key, ierror)
    CHECK(key == MPI_KEYVAL_INVALID)
    freed = win
    call MPI_Win_free(win, ierror)
    call check_called(freed)
    CHECK(seen_value == wide + 2)
    call MPI_Win_free_keyval(plain, ierror)
  end subroutine

  subroutine error_handlers()
    character(MPI_MAX_ERROR_STRING) :: message
    integer :: code, class, length
    HANDLE(MPI_Errhandler) :: handler, found
    HANDLE(MPI_Win) :: win
    call MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, win, ierror)
    call MPI_Win_create_errhandler(on_error, handler, ierror)
    call MPI_Win_set_errhandler(win, handler, ierror)
    call MPI_Win_get_errhandler(win, found, ierror)
    CHECK(found == handler)
    call MPI_Errhandler_free(found, ierror)
    call MPI_Errhandler_free(handler, ierror)

    call MPI_Win_call_errhandler(win, MPI_ERR_OTHER, ierror)
    call check_called(win)
    CHECK(seen_code == MPI_ERR_OTHER)

    call MPI_Win_unlock(0, win, code)
    call check_called(win)
    call MPI_Error_class(seen_code, class, ierror)
    CHECK(class == MPI_ERR_RMA_SYNC)
    call MPI_Error_string(code, message, length, ierror)
    CHECK(index(message(:length), 'unlock of rank 0') > 0)
    call MPI_Win_free(win, ierror)
  end subroutine
end program
