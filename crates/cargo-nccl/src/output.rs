//! Status lines in Cargo's manner, a progress bar on a terminal, and results on stdout.

use std::{
    fmt::Display,
    io::{ErrorKind, IsTerminal, Write},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use clap::builder::styling::{AnsiColor, Style};
use indicatif::{HumanBytes, HumanDuration, ProgressBar, ProgressStyle};
use nccl_build::{Error, Event};

use crate::names::Names;

const BAR_STEPS: f64 = 1000.0;
/// The first objects to finish are the smallest, and say little of the time.
const SHORTEST_SAMPLE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Output {
    json: bool,
    quiet: bool,
    on_terminal: bool,
    pub names: Arc<Names>,
    phase: Arc<Mutex<Phase>>,
}

struct Phase {
    started: Instant,
    bar: Option<ProgressBar>,
    tenths_shown: u32,
}

impl Phase {
    fn new() -> Self {
        Self { started: Instant::now(), bar: None, tenths_shown: 0 }
    }
}

impl Output {
    pub fn new(json: bool, quiet: bool, names: Names) -> Self {
        let on_terminal = std::io::stderr().is_terminal() && std::env::var("TERM").as_deref() != Ok("dumb");
        Self { json, quiet, on_terminal, names: names.into(), phase: Arc::new(Mutex::new(Phase::new())) }
    }

    /// Prints one of the two forms of a result. A closed pipe, as from `| head`, is no error.
    pub fn result(&self, json: serde_json::Value, text: impl Display) -> Result<(), Error> {
        self.end_phase();
        let text = if self.json { format!("{json:#}") } else { text.to_string() };
        match if text.is_empty() { Ok(()) } else { writeln!(std::io::stdout(), "{text}") } {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                Err(Error::new(format!("cannot write to standard output: {error}"), "check where it goes"))
            }
            _ => Ok(()),
        }
    }

    fn line(&self, colour: AnsiColor, label: &str, text: impl Display) {
        let coloured = self.on_terminal && std::env::var_os("NO_COLOR").is_none();
        let style = if coloured { colour.on_default().bold() } else { Style::new() };
        let print = || drop(writeln!(std::io::stderr(), "{style}{label}{style:#} {text}"));
        match &self.phase.lock().expect("no printer panics").bar {
            Some(bar) => bar.suspend(print),
            None => print(),
        }
    }

    fn end_phase(&self) {
        let ended = std::mem::replace(&mut *self.phase.lock().expect("no printer panics"), Phase::new());
        if let Some(bar) = ended.bar {
            bar.finish_and_clear();
        }
    }

    pub fn status(&self, verb: &str, text: impl Display) {
        self.end_phase();
        if !self.quiet {
            self.line(AnsiColor::Green, &format!("{verb:>12}"), text);
        }
    }

    pub fn warn(&self, text: impl Display) {
        self.line(AnsiColor::Yellow, "warning:", self.names.apply(&text.to_string()));
    }

    /// Details for a person, on stderr.
    pub fn details(&self, text: impl Display) {
        if !self.quiet {
            let _ = writeln!(std::io::stderr(), "{text}");
        }
    }

    pub fn error(&self, error: &Error) {
        self.end_phase();
        self.line(AnsiColor::Red, "error:", self.names.apply(error.problem()));
        self.line(AnsiColor::Cyan, "fix:", self.names.apply(error.fix()));
    }

    fn progress(&self, done: f64, detail: Option<String>) {
        let mut phase = self.phase.lock().expect("no printer panics");
        // From the average since the start: steps end in bursts, so the recent rate would jump.
        let elapsed = phase.started.elapsed();
        let can_tell = done > 0.02 && elapsed >= SHORTEST_SAMPLE;
        let left = can_tell.then(|| elapsed.mul_f64((1.0 - done).max(0.0) / done));
        let left = left.map(|left| format!("about {} left", HumanDuration(left)));
        let message = detail.into_iter().chain(left).collect::<Vec<_>>().join(", ");
        let tenths = (done * 10.0) as u32;
        if self.on_terminal {
            let bar = phase.bar.get_or_insert_with(|| {
                let template = "{elapsed:>12} [{bar:30}] {percent:>3}% {msg}";
                let style = ProgressStyle::with_template(template).expect("the template is valid");
                let bar = ProgressBar::new(BAR_STEPS as u64).with_style(style.progress_chars("=> "));
                bar.enable_steady_tick(Duration::from_millis(500));
                bar
            });
            bar.set_position((done * BAR_STEPS) as u64);
            bar.set_message(message);
        } else if tenths > phase.tenths_shown && tenths < 10 {
            phase.tenths_shown = tenths;
            let _ = writeln!(std::io::stderr(), "{:>11}% {message}", tenths * 10);
        }
    }

    pub fn observer(&self) -> impl Fn(Event<'_>) + Send + Sync + 'static {
        let output = self.clone();
        move |event| match event {
            Event::Warning(text) => output.warn(text),
            _ if output.quiet => {}
            Event::Phase(verb, text) => output.status(verb, text),
            Event::Note(text) => output.line(AnsiColor::Cyan, "       Using", output.names.apply(text)),
            Event::Log(path) => {
                output.line(AnsiColor::Cyan, "     Logging", format!("to {}", path.display()))
            }
            Event::Progress(done) => output.progress(done, None),
            Event::Download(bytes, total) => {
                let done = total.map_or(0.0, |total| bytes as f64 / total as f64);
                output.progress(done, Some(HumanBytes(bytes).to_string()));
            }
            _ => {}
        }
    }
}

/// Names and values in two columns.
pub fn table<'a>(rows: impl IntoIterator<Item = (&'a str, String)>) -> String {
    rows.into_iter().map(|(name, value)| format!("{name:<14} {value}")).collect::<Vec<_>>().join("\n")
}
