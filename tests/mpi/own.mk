# Builds the project's own programs for one host. MPICC and MPIFC are its compilers.

HERE := $(dir $(lastword $(MAKEFILE_LIST)))
INCLUDE := $(HERE)../../adapters/mpi/include
vpath %.c $(HERE)c $(HERE)../../adapters/mpi/examples
vpath %.h $(HERE)c
vpath %.F90 $(HERE)fortran

CFLAGS = -std=gnu11 -O1 -g -Wall -Werror -pthread
# mpif.h declares no interfaces, so gfortran objects to buffers that differ in type.
FFLAGS = -O1 -g -fallow-argument-mismatch -w

MAKEFLAGS += --no-builtin-rules
.DELETE_ON_ERROR:
.SECONDARY:

%.o: %.c check.h
	$(MPICC) $(CFLAGS) -c $< -o $@

%: %.o check.o
	$(MPICC) $(CFLAGS) $^ -o $@

# It stands in for two of the C library's functions.
crowded: CFLAGS += -rdynamic

libcudart.so.12: gpu_runtime.c
	gcc -shared -fPIC -Wl,-soname,$@ $< -o $@

%-with-gpu: %.o check.o libcudart.so.12
	$(MPICC) $(CFLAGS) -Wl,--no-as-needed,-rpath,$(CURDIR) $^ -o $@

# Programs that use farside.h.
global.o stack.o: CFLAGS += -I$(INCLUDE)
global.o stack.o: $(INCLUDE)/farside.h

stack: stack.o $(FARSIDE)/libfarside_mpi.so
	$(MPICC) $(CFLAGS) $< -L$(FARSIDE) -Wl,-rpath,$(FARSIDE) -lfarside_mpi -o $@

# The header and the example are C++ too.
stack-c++: stack.c $(INCLUDE)/farside.h $(FARSIDE)/libfarside_mpi.so
	$(MPICC) -std=c++11 -Wall -Wextra -Werror -DOMPI_SKIP_MPICXX -DMPICH_SKIP_MPICXX -I$(INCLUDE) \
		-x c++ $< -x none -L$(FARSIDE) -Wl,-rpath,$(FARSIDE) -lfarside_mpi -o $@

# FARSIDE is the directory of the library. The wrapper puts libmpi after it.
%-linked: %.o check.o $(FARSIDE)/libfarside_mpi.so
	$(MPICC) $(CFLAGS) $*.o check.o -L$(FARSIDE) -Wl,-rpath,$(FARSIDE) -lfarside_mpi -o $@

fortran-%: bindings.F90
	mkdir -p $@.modules
	$(MPIFC) $(FFLAGS) -D$(shell echo $* | tr a-z A-Z) -J$@.modules $< -o $@
