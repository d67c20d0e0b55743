# Lets the compiler turn selections into vector blends. No result changes.
$(BUILD)/objects/kernels/cpu/%.o: CPPFLAGS += -fno-trapping-math

$(BUILD)/objects/kernels/cpu/int8_vnni_avx2.o: CPPFLAGS += -mavxvnni
$(BUILD)/objects/kernels/cpu/int8_vnni_avx512.o: CPPFLAGS += -mavx512vnni
