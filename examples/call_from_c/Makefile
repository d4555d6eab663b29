# By default this links the library in the `tensorflow` package that graphdsl uses.
PYTHON ?= python3
TF ?= $(shell $(PYTHON) -c 'import importlib.util as u; print(u.find_spec("tensorflow").submodule_search_locations[0])')
CPPFLAGS ?= -isystem "$(TF)/include"
LDLIBS ?= -L"$(TF)" -Wl,-rpath,"$(TF)" -l:libtensorflow_cc.so.2 -l:libtensorflow_framework.so.2

prices: main.c
	$(CC) -std=c11 -Wall -Wextra $(CPPFLAGS) main.c -o $@ $(LDLIBS)
