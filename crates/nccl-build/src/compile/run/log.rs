//! The build log.

use std::{fs::File, io::Write, sync::Mutex};

use crate::{files, prelude::*};

pub(crate) struct Ended {
    pub succeeded: bool,
    pub printed: String,
    pub cpu_seconds: f64,
    pub peak_mib: u64,
}

pub(crate) struct Log {
    pub path: PathBuf,
    file: File,
    /// CPU seconds, peak MiB and output of each command.
    usage: Mutex<Vec<(f64, u64, String)>>,
}

impl Log {
    pub fn create(path: &Path) -> Result<Self> {
        files::write(path, "")?;
        let file = File::options().append(true).open(path).cannot("open", path)?;
        Ok(Self { path: path.to_owned(), file, usage: Mutex::default() })
    }

    pub fn line(&self, text: &str) -> Result<()> {
        (&self.file).write_all(format!("{text}\n").as_bytes()).cannot("write", &self.path)
    }

    pub fn step(&self, arguments: &[String], printed: &str, name: &str, ended: &Ended) -> Result<()> {
        let row = (ended.cpu_seconds, ended.peak_mib, name.trim_start_matches("build/").to_owned());
        self.usage.lock().expect("no step panics").push(row);
        self.line(format!("$ {}\n{printed}", arguments.join(" ")).trim_end())
    }

    pub fn finish(&self) -> Result<()> {
        let usage = self.usage.lock().expect("no step panics");
        let total: f64 = usage.iter().map(|(seconds, ..)| seconds).sum();
        self.line(&format!("[nccl-src] all jobs: {total:.1} CPU s"))?;
        self.line("CPU seconds, peak MiB and name of each job:")?;
        usage.iter().try_for_each(|(seconds, mib, name)| self.line(&format!("{seconds:.2}\t{mib}\t{name}")))
    }
}
