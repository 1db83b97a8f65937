/* QEMU's `virt` machine with -m 16M. It starts at the bottom, and puts its device tree above 14M. */
MEMORY
{
    CODE : ORIGIN = 0x80000000, LENGTH = 1M
    STACK : ORIGIN = 0x80100000, LENGTH = 32K
    RAM : ORIGIN = 0x80200000, LENGTH = 12M
}

REGION_ALIAS("REGION_TEXT", CODE);
REGION_ALIAS("REGION_RODATA", CODE);
REGION_ALIAS("REGION_DATA", RAM);
REGION_ALIAS("REGION_BSS", RAM);
REGION_ALIAS("REGION_HEAP", RAM);
REGION_ALIAS("REGION_STACK", STACK);

_stack_bottom = ORIGIN(STACK);

/* Nothing unwinds. */
SECTIONS { /DISCARD/ : { *(.eh_frame) } }
