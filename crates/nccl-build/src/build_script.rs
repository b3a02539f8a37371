//! Tells Cargo, and the person who waits for it, what a build is doing.

use std::{fs::File, io::Write};

use crate::Event;

/// A line break in a value would start a directive of the value's choosing.
pub(crate) fn fits_on_a_line(text: &str) -> bool {
    !text.contains(['\n', '\r'])
}

fn warn(text: &str) {
    text.split(['\n', '\r']).for_each(|line| println!("cargo:warning={line}"));
}

pub(crate) fn report(event: Event<'_>) {
    match event {
        Event::VariableRead(name) => println!("cargo:rerun-if-env-changed={name}"),
        // Cargo would run the script every time for a path that is not there.
        Event::PathRead(path) if path.exists() => match path.to_str().filter(|path| fits_on_a_line(path)) {
            Some(path) => println!("cargo:rerun-if-changed={path}"),
            None => warn(&format!("Cargo cannot watch {path:?} for changes")),
        },
        Event::Warning(text) => warn(text),
        Event::Note(text) => eprintln!("{text}"),
        Event::Phase(verb, object) => eprintln!("{verb} {object}"),
        Event::Log(path) => {
            let line = format!("compiling NCCL; progress is in {}", path.display());
            warn(&line);
            // Cargo holds a script's output back until it ends, and minutes of silence look like a hang.
            if let Ok(mut terminal) = File::options().write(true).open("/dev/tty") {
                let _ = writeln!(terminal, "\r\x1b[K    nccl-src {line}");
            }
        }
        _ => {}
    }
}
