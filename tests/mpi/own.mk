# Builds the project's own programs for one host. MPICC and MPIFC are its compilers.

HERE := $(dir $(lastword $(MAKEFILE_LIST)))
vpath %.c $(HERE)c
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

libcudart.so.12: gpu_runtime.c
	gcc -shared -fPIC -Wl,-soname,$@ $< -o $@

%-with-gpu: %.o check.o libcudart.so.12
	$(MPICC) $(CFLAGS) -Wl,--no-as-needed,-rpath,$(CURDIR) $^ -o $@

# FARSIDE is the directory of the library. The wrapper puts libmpi after it.
%-linked: %.o check.o $(FARSIDE)/libfarside_mpi.so
	$(MPICC) $(CFLAGS) $*.o check.o -L$(FARSIDE) -Wl,-rpath,$(FARSIDE) -lfarside_mpi -o $@

fortran-%: bindings.F90
	mkdir -p $@.modules
	$(MPIFC) $(FFLAGS) -D$(shell echo $* | tr a-z A-Z) -J$@.modules $< -o $@
