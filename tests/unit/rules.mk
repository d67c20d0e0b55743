# Unrolling and optimising the emulated int8 kernels would take long, and gain nothing.
$(BUILD)/objects/tests/unit/int8_%_emulated.o: override CFLAGS += -O0
