//! Prints the id with which the ranks of a new communicator would find this process. Needs no GPU.

fn main() {
    let mut id = nccl_sys::ncclUniqueId { internal: [0; 128] };
    // SAFETY: it only writes the id.
    let result = unsafe { nccl_sys::ncclGetUniqueId(&mut id) };
    assert_eq!(result, nccl_sys::ncclSuccess, "run with NCCL_DEBUG=WARN to see why");
    println!("{}", id.internal.map(|byte| format!("{byte:02x}")).concat());
}
