//! Needs no GPU.

fn main() {
    println!("NCCL {} through CMake", device_sys::loaded_nccl_version());
    println!("the kernel is linked at {:p}", device_sys::launch_barrier as *const ());
}
