//! What every stage is handed: the settings, and the way to the user.

use std::sync::Mutex;

use crate::event::{Event, Observer};
use crate::prelude::*;
use crate::settings::{Settings, table};

pub(crate) struct Context {
    pub settings: Settings,
    observer: Observer,
    noted: Mutex<BTreeSet<String>>,
}

impl Context {
    pub fn new(settings: Settings, observer: &Observer) -> Self {
        Self { settings, observer: observer.clone(), noted: Mutex::default() }
    }

    /// Says what was read for these settings, and what looks like one and is none.
    pub fn announced(self) -> Self {
        self.settings.watched.iter().for_each(|name| self.emit(Event::VariableRead(name)));
        self.settings.warnings.iter().for_each(|warning| self.warn(warning));
        self
    }

    pub fn emit(&self, event: Event<'_>) {
        (self.observer)(event);
    }

    pub fn watch(&self, path: &Path) {
        self.emit(Event::PathRead(path));
    }

    /// A tool may be looked for more than once, and the user is told once.
    pub fn note(&self, text: impl AsRef<str>) {
        if self.noted.lock().expect("no holder panics").insert(text.as_ref().into()) {
            self.emit(Event::Note(text.as_ref()));
        }
    }

    pub fn warn(&self, text: impl AsRef<str>) {
        self.emit(Event::Warning(text.as_ref()));
    }

    pub fn phase(&self, verb: &str, object: impl AsRef<str>) {
        self.emit(Event::Phase(verb, object.as_ref()));
    }

    /// An error of the donor names the setting that gave it.
    pub fn blame(&self, error: Error) -> Error {
        let is_replaced = self.settings.replaces.is_some() && self.settings.replaces == self.settings.donor;
        if is_replaced { error.renaming(table::KERNELS_FROM.variable, table::FOR.variable) } else { error }
    }

    /// Fails on the first wrong setting whose subject matters to the caller.
    pub fn check(&self, matters: impl Fn(&str) -> bool) -> Result<()> {
        let problem = self.settings.problems.iter().find(|(subject, _)| matters(subject));
        problem.map_or(Ok(()), |(_, error)| Err(error.clone().of_kind(ErrorKind::Setting)))
    }
}
