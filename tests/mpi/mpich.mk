# Builds MPICH's RMA tests without their configure script. SUITE is their directory, MPICC the compiler.

# Many programs are one source with different macros: NAME_SOURCES and NAME_CPPFLAGS say which.
include $(SUITE)/variants.mk

# The data of the pool is filled and checked in these helpers, which is most of the suite's time.
HELPERS = mtest.o mtest_common.o $(patsubst %.c,%.o,$(notdir $(wildcard $(SUITE)/dtpools/src/*.c)))
FLAGS = -O2 -g -w -pthread -I$(SUITE)/include -I$(SUITE)/dtpools/include
vpath %.c $(SUITE)/util $(SUITE)/dtpools/src
sources = $(addprefix $(SUITE)/$(@D)/,$(filter %.c,$(or $($(@F)_SOURCES),$(@F).c)))

define link
mkdir -p $(@D)
$(MPICC) $(FLAGS) $($(@F)_CPPFLAGS) $(sources) $^ -lm -o $@
endef

MAKEFLAGS += --no-builtin-rules
.DELETE_ON_ERROR:
.SECONDARY:

%.o: %.c
	$(MPICC) $(FLAGS) -c $< -o $@

rma/%: $(HELPERS) mtest_single.o
	$(link)

errors/rma/%: $(HELPERS) mtest_single.o
	$(link)

threads/rma/%: FLAGS += -DMTEST_USE_THREAD
threads/rma/%: $(HELPERS) mtest_thread.o
	$(link)
