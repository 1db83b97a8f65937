! The timed loop of a sample of the wide cells, through `use mpi_f08`. wide/foreign.c does the rest.
module turns
    use, intrinsic :: iso_c_binding
    use mpi_f08
    implicit none

    ! As wide/wide.h numbers them.
    integer, parameter :: put = 0, get = 1, acc = 2
    integer, parameter :: by_flush = 0, by_lock = 6, by_fence = 10, by_pscw = 12

    type, bind(c) :: work_t
        type(c_ptr) :: source, result
        integer(c_int64_t) :: displacement, origin_bytes, target_bytes
        integer(c_int) :: window, op, origin_type, target_type, origins, targets
        integer(c_int) :: verb, sync, target, origin_count, target_count, batch, issues
    end type

    interface
        subroutine wide_begin(seconds, loop) bind(c)
            import
            real(c_double), value :: seconds
            type(c_funptr), value :: loop
        end subroutine

        subroutine wide_cell(name) bind(c)
            import
            character(kind=c_char), intent(in) :: name(*)
        end subroutine
    end interface

contains

    subroutine take_turns(work, n) bind(c, name='fortran_turns')
        type(work_t), intent(in) :: work
        integer(c_int64_t), value :: n
        ! A column for each operation of a turn.
        real(c_double), pointer, contiguous, asynchronous :: source(:, :), result(:, :)
        type(MPI_Win) :: window
        type(MPI_Datatype) :: here, there
        type(MPI_Op) :: op
        integer(MPI_ADDRESS_KIND) :: place
        integer(c_int64_t) :: turn
        integer :: slot

        call c_f_pointer(work%source, source, [int(work%origin_bytes/8), work%batch])
        call c_f_pointer(work%result, result, [int(work%origin_bytes/8), work%batch])
        window = MPI_Win(work%window)
        here = MPI_Datatype(work%origin_type)
        there = MPI_Datatype(work%target_type)
        op = MPI_Op(work%op)
        do turn = 1, n
            if (work%sync == by_lock) call MPI_Win_lock(MPI_LOCK_EXCLUSIVE, work%target, 0, window)
            if (work%sync == by_pscw) then
                if (work%issues /= 0) call MPI_Win_start(MPI_Group(work%targets), 0, window)
                if (work%issues == 0) call MPI_Win_post(MPI_Group(work%origins), 0, window)
            end if
            do slot = 1, work%batch*work%issues
                place = work%displacement + (slot - 1)*work%target_bytes
                select case (work%verb)
                case (put)
                    call MPI_Put(source(1, slot), work%origin_count, here, work%target, place, &
                                 work%target_count, there, window)
                case (get)
                    call MPI_Get(result(1, slot), work%origin_count, here, work%target, place, &
                                 work%target_count, there, window)
                case (acc)
                    call MPI_Accumulate(source(1, slot), work%origin_count, here, work%target, place, &
                                        work%target_count, there, op, window)
                case default
                    call MPI_Fetch_and_op(source(1, slot), result(1, slot), there, work%target, place, &
                                          op, window)
                end select
            end do
            select case (work%sync)
            case (by_flush)
                call MPI_Win_flush(work%target, window)
            case (by_lock)
                call MPI_Win_unlock(work%target, window)
            case (by_fence)
                call MPI_Win_fence(0, window)
            case default
                if (work%issues /= 0) call MPI_Win_complete(window)
                if (work%issues == 0) call MPI_Win_wait(window)
            end select
        end do
    end subroutine
end module

program cells
    use turns
    implicit none

    character(200) :: argument
    real(c_double) :: seconds
    integer :: position

    call MPI_Init()
    call get_command_argument(1, argument)
    read (argument, *) seconds
    call wide_begin(seconds, c_funloc(take_turns))
    do position = 2, command_argument_count()
        call get_command_argument(position, argument)
        call wide_cell(trim(argument)//c_null_char)
    end do
    call MPI_Finalize()
end program
