//! Makes sockets safe for the LL128 protocol, so that ranks on one GPU can check its kernels.
//!
//! An LL128 kernel polls the last 8 bytes of each 128-byte line, and then trusts the rest.
//! `recv` writes in no such order, so NCCL never picks LL128 over sockets, and forcing it
//! can corrupt a line (NVIDIA/nccl#831). This `recv` stands in for the C library's.

use std::{
    ffi::{c_int, c_void},
    ptr::null_mut,
    slice,
    sync::atomic::{AtomicBool, Ordering, fence},
    thread,
    time::Duration,
};

const LINE: usize = 128;
const DATA: usize = 120;
/// Far longer than the GPU takes to read one line.
const PAUSE: Duration = Duration::from_micros(50);

static ENABLED: AtomicBool = AtomicBool::new(false);

pub fn enable() {
    ENABLED.store(true, Ordering::Relaxed);
}

/// Copies everything but the lines' flags, runs `between`, and then copies the flags.
fn copy_flags_last(from: &[u8], to: &mut [u8], between: impl FnOnce(&[u8])) {
    let (skew, length) = (to.as_ptr().addr() % LINE, from.len());
    let copy_part = |to: &mut [u8], start: usize, end: usize| {
        for line in (0..skew + length).step_by(LINE) {
            let [start, end] = [start, end].map(|place| (line + place).saturating_sub(skew).min(length));
            to[start..end].copy_from_slice(&from[start..end]);
        }
    };
    copy_part(to, 0, DATA);
    between(to);
    copy_part(to, DATA, LINE);
}

unsafe extern "C" {
    fn recvfrom(
        socket: c_int,
        buffer: *mut c_void,
        length: usize,
        flags: c_int,
        address: *mut c_void,
        address_length: *mut u32,
    ) -> isize;
}

/// # Safety
/// As for the C library's: `buffer` must have room for `length` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn recv(socket: c_int, buffer: *mut c_void, length: usize, flags: c_int) -> isize {
    // SAFETY: each use below passes room for `length` bytes.
    let receive = |into| unsafe { recvfrom(socket, into, length, flags, null_mut(), null_mut()) };
    if !ENABLED.load(Ordering::Relaxed) {
        return receive(buffer);
    }
    let mut staged = Vec::<u8>::with_capacity(length);
    let received = receive(staged.as_mut_ptr().cast());
    if let Ok(count @ 1..) = usize::try_from(received) {
        let count = count.min(length);
        // SAFETY: `count` bytes were just written to `staged`, and the caller's buffer has room for them.
        let (from, to) = unsafe {
            (slice::from_raw_parts(staged.as_ptr(), count), slice::from_raw_parts_mut(buffer.cast(), count))
        };
        copy_flags_last(from, to, |_| {
            fence(Ordering::SeqCst);
            thread::sleep(PAUSE);
        });
    }
    received
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_data_arrives_before_any_flag_wherever_a_piece_starts_and_ends() {
        for start in 0..LINE {
            for length in [1, 7, 8, 121, 128, 1000] {
                let mut memory = vec![0; start + length];
                copy_flags_last(&vec![1; length], &mut memory[start..], |so_far| {
                    let is_data = |byte: &u8| std::ptr::from_ref(byte).addr() % LINE < DATA;
                    assert!(so_far.iter().all(|byte| (*byte == 1) == is_data(byte)));
                });
                assert_eq!(memory, [vec![0; start], vec![1; length]].concat());
            }
        }
    }
}
