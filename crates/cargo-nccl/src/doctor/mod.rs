//! `doctor`: every problem at once.

mod consumer;
mod installed;

use nccl_build::{
    Error,
    internal::{Finding, Result},
};
use serde_json::json;

use crate::{args::BuildArgs, output::Output};

pub fn run(mut args: BuildArgs, output: &Output) -> Result<()> {
    let path = args
        .source
        .replaces
        .clone()
        .or(std::env::var_os("NCCL_SRC_FOR").filter(|path| !path.is_empty()).map(Into::into));
    // For a program, or an environment with no NCCL, there is none to take the place of.
    args.source.replaces = path.clone().filter(|path| installed::has_nccl(path));
    let (mut findings, candidate) = args.to_build(output)?.env("NCCL_SRC_FOR", "").doctor();
    findings.extend(
        path.filter(|path| !installed::is_packed(path))
            .map(|path| consumer::check(&path, candidate))
            .unwrap_or_default(),
    );
    let status = |finding: &Finding| match (&finding.outcome, finding.optional) {
        (Ok(_), _) => "ok",
        (Err(_), true) => "note",
        (Err(_), false) => "problem",
    };
    let mut lines = Vec::new();
    let mut checks = Vec::new();
    for finding in &findings {
        let (detail, fix) = match &finding.outcome {
            Ok(found) => (found.clone(), None),
            Err(error) => (output.names.apply(error.problem()), Some(output.names.apply(error.fix()))),
        };
        lines.push(format!("{:<8} {}: {detail}", status(finding), finding.subject));
        lines.extend(fix.iter().map(|fix| format!("         fix: {fix}")));
        checks.push(
            json!({ "subject": finding.subject, "status": status(finding), "detail": detail, "fix": fix }),
        );
    }
    output.result(json!({ "format": 1, "checks": checks }), lines.join("\n"))?;
    match findings.iter().filter(|finding| status(finding) == "problem").count() {
        0 => Ok(()),
        count => Err(Error::new(format!("{count} problem(s) found"), "see each one's fix above")),
    }
}
