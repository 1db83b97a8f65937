! A few of the small cells of cells.c through `use mpi_f08`, with the same arguments, timing and output.
program cells
    use, intrinsic :: iso_c_binding, only: c_f_pointer, c_ptr
    use, intrinsic :: iso_fortran_env, only: int64, output_unit, real64
    use mpi_f08
    implicit none

    integer, parameter :: origin = 0, target = 1
    integer(int64), parameter :: initial = 1000003
    integer(MPI_ADDRESS_KIND), parameter :: bytes = 4096, first = 0
    character(64) :: argument, cell
    integer :: rank, position
    real(real64) :: budget
    type(MPI_Win) :: window
    integer(int64), pointer, volatile :: exposed(:)

    call MPI_Init()
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    call get_command_argument(1, argument)
    read (argument, *) budget
    do position = 2, command_argument_count()
        call get_command_argument(position, argument)
        call run(trim(argument))
    end do
    call MPI_Finalize()

contains

    subroutine run(name)
        character(*), intent(in) :: name
        type(c_ptr) :: memory

        cell = name(index(name, '/') + 1:)
        select case (name(:index(name, '/') - 1))
        case ('allocate')
            call MPI_Win_allocate(bytes, 8, MPI_INFO_NULL, MPI_COMM_WORLD, memory, window)
            call c_f_pointer(memory, exposed, [bytes/8])
            call measure(name)
            call MPI_Win_free(window)
        case ('create')
            allocate (exposed(bytes/8))
            call MPI_Win_create(exposed(1), bytes, 8, MPI_INFO_NULL, MPI_COMM_WORLD, window)
            call measure(name)
            call MPI_Win_free(window)
            deallocate (exposed)
        case default
            error stop 'no such flavor'
        end select
    end subroutine

    subroutine measure(name)
        character(*), intent(in) :: name
        integer(int64) :: n
        real(real64) :: seconds
        logical :: right, all_right

        n = 1
        do
            call batch(n, seconds, right)
            call MPI_Allreduce(right, all_right, 1, MPI_LOGICAL, MPI_LAND, MPI_COMM_WORLD)
            call MPI_Bcast(seconds, 1, MPI_REAL8, origin, MPI_COMM_WORLD)
            if (.not. all_right .or. (n > 1 .and. seconds >= 0.7*budget)) exit
            n = max(n + 1, int(n*min(10d0, budget/max(seconds, 1d-9)), int64))
        end do
        if (rank == origin .and. all_right) print '(3a, f0.3)', 'result ', name, ' ', 1d9*seconds/n
        if (rank == origin .and. .not. all_right) print '(3a)', 'result ', name, ' wrong'
        flush (output_unit)
    end subroutine

    subroutine batch(n, seconds, right)
        integer(int64), intent(in) :: n
        real(real64), intent(out) :: seconds
        logical, intent(out) :: right
        integer(int64) :: expected

        seconds = 0
        if (rank == target) then
            call MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window)
            exposed = initial
            call MPI_Win_unlock(target, window)
        end if
        call MPI_Barrier(MPI_COMM_WORLD)
        if (rank == origin) then
            call MPI_Win_lock(MPI_LOCK_SHARED, target, 0, window)
            call MPI_Win_flush(target, window)
            seconds = MPI_Wtime()
            call operate(n, right)
            seconds = MPI_Wtime() - seconds
            call MPI_Win_unlock(target, window)
        end if
        call MPI_Barrier(MPI_COMM_WORLD)
        if (rank == target) then
            expected = initial + n
            if (cell == 'put') expected = n
            if (cell == 'get') expected = initial
            call MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window)
            right = exposed(1) == expected .and. all(exposed(2:) == initial)
            call MPI_Win_unlock(target, window)
        end if
    end subroutine

    subroutine operate(n, right)
        integer(int64), intent(in) :: n
        logical, intent(out) :: right
        integer(int64) :: turn
        ! The compiler cannot know that a flush reads and writes these.
        integer(int64), volatile :: sent, fetched

        right = .true.
        sent = 1
        select case (cell)
        case ('put')
            do turn = 1, n
                sent = turn
                call MPI_Put(sent, 1, MPI_INTEGER8, target, first, 1, MPI_INTEGER8, window)
                call MPI_Win_flush(target, window)
            end do
        case ('get')
            do turn = 1, n
                fetched = 0
                call MPI_Get(fetched, 1, MPI_INTEGER8, target, first, 1, MPI_INTEGER8, window)
                call MPI_Win_flush(target, window)
                if (fetched /= initial) right = .false.
            end do
        case ('acc')
            do turn = 1, n
                call MPI_Accumulate(sent, 1, MPI_INTEGER8, target, first, 1, MPI_INTEGER8, MPI_SUM, window)
                call MPI_Win_flush(target, window)
            end do
        case ('fetch-add')
            do turn = 1, n
                call MPI_Fetch_and_op(sent, fetched, MPI_INTEGER8, target, first, MPI_SUM, window)
                call MPI_Win_flush(target, window)
                if (fetched /= initial + turn - 1) right = .false.
            end do
        case default
            error stop 'no such cell'
        end select
    end subroutine
end program
