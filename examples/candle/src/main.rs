//! Two ranks each multiply their half of two matrices with candle, and all-reduce the products.

use std::{
    env,
    error::Error,
    ffi::c_char,
    fs, io,
    process::{Command, Stdio},
};

use candle_core::{
    CudaStorage, Device, Storage, Tensor,
    cuda::cudarc::{
        driver::CudaContext,
        nccl::{Comm, Id, ReduceOp},
    },
    op::BackpropOp,
};
// Naming the crate links its library.
use nccl_src as _;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn all_reduce(comm: &Comm, tensor: &Tensor) -> Result<Tensor> {
    let device = tensor.device().as_cuda_device()?;
    let Storage::Cuda(storage) = &*tensor.storage_and_layout().0 else { return Err("not on a GPU".into()) };
    let mut sum = device.alloc_zeros::<f32>(tensor.elem_count())?;
    comm.all_reduce(storage.as_cuda_slice::<f32>()?, &mut sum, &ReduceOp::Sum)
        .map_err(|error| format!("{error:?}"))?;
    let storage = Storage::Cuda(CudaStorage::wrap_cuda_slice(sum, device.clone()));
    Ok(Tensor::from_storage(storage, tensor.shape(), BackpropOp::none(), false))
}

/// Dropping the communicator aborts it, and can lose data that the other rank still waits for.
fn run_rank(rank: usize, id: Id) -> Result<Comm> {
    let device = Device::new_cuda(rank % CudaContext::device_count()? as usize)?;
    let comm = Comm::from_rank(device.as_cuda_device()?.cuda_stream(), rank, 2, id)
        .map_err(|error| format!("{error:?}"))?;
    let left = Tensor::arange(0f32, 24., &Device::Cpu)?.reshape((3, 8))?;
    let right = Tensor::arange(0f32, 40., &Device::Cpu)?.reshape((8, 5))?;
    let half = |matrix: &Tensor, dimension| {
        matrix.narrow(dimension, 4 * rank, 4)?.force_contiguous()?.to_device(&device)
    };
    let product = all_reduce(&comm, &half(&left, 1)?.matmul(&half(&right, 0)?)?)?;
    assert_eq!(product.to_vec2::<f32>()?, left.matmul(&right)?.to_vec2::<f32>()?);

    let maps = fs::read_to_string("/proc/self/maps")?;
    let library = maps.split_whitespace().find(|word| word.contains("/libnccl.so")).ok_or("no libnccl")?;
    println!("rank {rank}: the product is right, from {library}");
    Ok(comm)
}

fn main() -> Result<()> {
    // The second rank gets the id as its arguments.
    let id: Vec<c_char> =
        env::args().skip(1).map(|word| word.parse()).collect::<std::result::Result<_, _>>()?;
    if !id.is_empty() {
        let _comm = run_rank(1, Id::uninit(id[..].try_into()?))?;
        // The input ends when rank 0 is done, and waits for us.
        io::read_to_string(io::stdin())?;
        return Ok(());
    }
    let id = Id::new().map_err(|error| format!("{error:?}"))?;
    let mut second = Command::new(env::current_exe()?);
    second.args(id.internal().map(|byte| byte.to_string()));
    // NCCL lets two ranks share a GPU only if it takes them for different hosts.
    if CudaContext::device_count()? < 2 {
        second.env("NCCL_HOSTID", "second");
    }
    let mut second = second.stdin(Stdio::piped()).spawn()?;
    let _comm = run_rank(0, id)?;
    if second.wait()?.success() { Ok(()) } else { Err("rank 1 failed".into()) }
}
