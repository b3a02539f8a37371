//! What the resolver has found. A build stops for the first problem, and `doctor` prints them all.

use crate::{context::Context, model::BuildSystem, prelude::*};

/// The result of one check.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct Finding {
    pub subject: &'static str,
    pub outcome: Result<String>,
    /// Whether this build can do without it.
    pub optional: bool,
}

pub(crate) struct Checks<'a> {
    pub context: &'a Context,
    pub findings: Vec<Finding>,
    /// It may be known though another check has failed.
    pub build_system: Option<BuildSystem>,
}

impl<'a> Checks<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self { context, findings: Vec::new(), build_system: None }
    }

    /// A wrong setting of the subject takes the place of the check. A check that fails with the error of an
    /// earlier one, on which it rests, gets no finding.
    pub fn run<T>(
        &mut self,
        subject: &'static str,
        check: impl FnOnce() -> Result<T>,
        describe: impl FnOnce(&T) -> String,
    ) -> Result<T> {
        let result = self.context.check(|other| other == subject).and_then(|()| check());
        let result = result.map_err(|error| error.of_kind(ErrorKind::Setting));
        let outcome = result.as_ref().map(describe).map_err(Error::clone);
        if outcome.is_ok() || self.findings.iter().all(|earlier| earlier.outcome != outcome) {
            self.findings.push(Finding { subject, outcome, optional: false });
        }
        result
    }

    pub fn tool<T: ToString>(&mut self, subject: &'static str, find: impl Fn() -> Result<T>) -> Result<T> {
        self.run(subject, || find().map_err(|error| error.of_kind(ErrorKind::Tool)), T::to_string)
    }

    pub fn first_problem(&self) -> Result<()> {
        self.findings.iter().try_for_each(|finding| finding.outcome.clone().map(drop))
    }
}
