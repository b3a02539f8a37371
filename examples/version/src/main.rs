//! Prints which NCCL was loaded. Needs no GPU.

fn main() -> Result<(), nccl_sys::WrongLibrary> {
    let loaded = nccl_sys::check_loaded_library()?;
    println!("NCCL {} from {}", loaded.version_code, loaded.path.display());
    #[cfg(feature = "nccl-src")]
    println!("kernels `{}` for {}", nccl_sys::built::KERNELS, nccl_sys::built::ARCHS);
    #[cfg(all(feature = "nccl-src", feature = "bitcode"))]
    println!("{} bytes of bitcode in {}", nccl_sys::built::BITCODE.len(), nccl_sys::built::BITCODE_PATH);
    Ok(())
}
