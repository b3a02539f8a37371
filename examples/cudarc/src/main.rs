//! Two ranks all-reduce and broadcast through cudarc. With `version`, it needs no GPU.

use std::{
    env,
    error::Error,
    ffi::c_char,
    fmt::Debug,
    fs, io,
    process::{Command, Stdio},
};

use cudarc::{
    driver::CudaContext,
    nccl::{Comm, Id, ReduceOp, result},
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const COUNT: usize = 1001;

/// cudarc's NCCL errors implement only Debug.
fn describe(error: impl Debug) -> String {
    format!("{error:?}")
}

fn print_library() -> Result<()> {
    let version = result::get_nccl_version().map_err(describe)?;
    let maps = fs::read_to_string("/proc/self/maps")?;
    let mapped = maps.lines().find(|line| line.contains("/libnccl.so"));
    let file = mapped.and_then(|line| Some(&line[line.find('/')?..]));
    println!("NCCL {version} from {}", file.unwrap_or("this program"));
    Ok(())
}

/// Dropping the communicator aborts it, and can lose data that the other rank still waits for.
fn run_rank(rank: usize, id: Id) -> Result<Comm> {
    let stream = CudaContext::new(rank % CudaContext::device_count()? as usize)?.default_stream();
    let comm = Comm::from_rank(stream.clone(), rank, 2, id).map_err(describe)?;
    let ramp = |step: f32| (0..COUNT).map(|i| i as f32 * step).collect::<Vec<_>>();
    let own = stream.clone_htod(&ramp(rank as f32 + 1.0))?;
    let mut received = stream.alloc_zeros::<f32>(COUNT)?;

    // Only the root passes a send buffer.
    let send = if rank == 0 { Some(&own) } else { None };
    comm.broadcast(send, &mut received, 0).map_err(describe)?;
    assert_eq!(stream.clone_dtoh(&received)?, ramp(1.0));

    // It was only borrowed, so the root can use it again.
    comm.all_reduce(&own, &mut received, &ReduceOp::Sum).map_err(describe)?;
    assert_eq!(stream.clone_dtoh(&received)?, ramp(3.0));
    println!("rank {rank}: broadcast and all-reduce are right");
    print_library()?;
    Ok(comm)
}

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.first().map(String::as_str) {
        Some("version") => print_library(),
        Some(_) => {
            let bytes =
                arguments.iter().map(|word| word.parse()).collect::<std::result::Result<Vec<c_char>, _>>()?;
            let _comm = run_rank(1, Id::uninit(bytes[..].try_into()?))?;
            // The input ends when rank 0 is done, and waits for us.
            io::read_to_string(io::stdin())?;
            Ok(())
        }
        None => {
            let id = Id::new().map_err(describe)?;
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
    }
}
