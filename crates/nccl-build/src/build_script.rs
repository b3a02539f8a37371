//! Tells Cargo, and the person who waits for it, what a build is doing.

use std::io::{IsTerminal, Write};
use std::{sync::Mutex, time::Instant};

use crate::{event::Event, platform, prelude::*};

const SHOWN_PHASES: &str =
    "Configuring Waiting Downloading Fetching Resolved Replacing Dropped Comparing Licence Counted";

/// A line break in a value would start a directive of the value's choosing.
pub(crate) fn fits_on_a_line(text: &str) -> bool {
    !text.contains(['\n', '\r'])
}

/// Writes to Cargo's own stderr, and returns whether it could. Cargo holds a script's output back until it
/// ends, hides the warnings of a crate from git or a registry, and repeats those of any other at each build.
fn show(line: &str) -> bool {
    platform::parents_stderr().is_some_and(|mut stream| {
        // Cargo's own progress bar may be on this line.
        let clear = if stream.is_terminal() { "\r\x1b[K" } else { "" };
        stream.write_all(format!("{clear}{line}\n").as_bytes()).is_ok()
    })
}

fn warn(text: &str) {
    for line in text.split(['\n', '\r']).filter(|line| !show(&format!("warning: nccl-src: {line}"))) {
        println!("cargo:warning={line}");
    }
}

pub(crate) fn watch(path: &Path) {
    match path.to_str().filter(|path| fits_on_a_line(path)) {
        Some(path) => println!("cargo:rerun-if-changed={path}"),
        None => warn(&format!("Cargo cannot watch {path:?} for changes")),
    }
}

pub(crate) fn observer() -> impl Fn(Event<'_>) + Send + Sync {
    // The phase's name and start, and the tenths of it that have been shown.
    let phase = Mutex::new((String::new(), Instant::now(), 0));
    move |event| match event {
        Event::VariableRead(name) => println!("cargo:rerun-if-env-changed={name}"),
        // Cargo would run the script every time for a path that is not there.
        Event::PathRead(path) if path.exists() => watch(path),
        Event::Warning(text) => warn(text),
        Event::Note(text) => eprintln!("{text}"),
        Event::Phase(verb, object) => {
            eprintln!("{verb} {object}");
            let name = format!("{} {object}", verb.to_lowercase());
            verb.is_among(SHOWN_PHASES).then(|| show(&format!("    nccl-src {name}")));
            *phase.lock().expect("no observer panics") = (name, Instant::now(), 0);
        }
        Event::Log(path) => _ = show(&format!("    nccl-src logging to {}", path.display())),
        Event::Progress(done) => {
            let (name, started, shown) = &mut *phase.lock().expect("no observer panics");
            let tenths = (done * 10.0) as u32;
            if (*shown + 1..10).contains(&tenths) {
                *shown = tenths;
                let left = started.elapsed().mul_f64((1.0 - done) / done).as_secs();
                let (left, unit) = if left < 100 { (left, "s") } else { (left.div_ceil(60), "min") };
                show(&format!("    nccl-src {name}: {:.0}%, about {left} {unit} left", done * 100.0));
            }
        }
        _ => {}
    }
}
