// What NCCL's device headers use and clang 20 lacks. As a template it yields to a newer clang's own.
template <typename = void>
__device__ inline void __stwt(uint4* address, uint4 value) {
  asm volatile("st.global.wt.v4.u32 [%0], {%1, %2, %3, %4};"
               :
               : "l"(address), "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w)
               : "memory");
}
