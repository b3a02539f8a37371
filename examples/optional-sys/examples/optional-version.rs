fn main() {
    let mut version = 0;
    optional_sys::ncclGetVersion(&mut version);
    println!("NCCL {version}");
}
