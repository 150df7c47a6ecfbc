// glibc 2.42 declares rsqrt, which clashes with CUDA 13.0's own. This hides glibc's from nvcc.
#pragma push_macro("__MATHCALL_VEC")
#undef __MATHCALL_VEC
#define __MATHCALL_VEC __MATHCALL
#define rsqrt glibc_rsqrt
#include_next <bits/mathcalls.h>
#undef rsqrt
#pragma pop_macro("__MATHCALL_VEC")
