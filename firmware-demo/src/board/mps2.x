/* Arm's MPS2 board with the AN386 image, a Cortex-M4. */
MEMORY
{
    FLASH : ORIGIN = 0x00000000, LENGTH = 1M
    RAM : ORIGIN = 0x20000000, LENGTH = 128K
}

_stack_bottom = _stack_end;
