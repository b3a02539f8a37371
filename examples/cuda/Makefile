# Run `eval "$(cargo nccl env PREFIX)"` first.
main: main.o
	$(CXX) $< -o $@ -L$(CUDA_HOME)/lib64 -lcudart -L$(NCCL_HOME)/lib -lnccl

main.o: main.cu
	$(CUDA_HOME)/bin/nvcc -c $< -o $@ -I$(NCCL_HOME)/include
