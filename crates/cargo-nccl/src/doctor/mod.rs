//! `doctor`: every problem at once.

mod consumer;

use nccl_build::{
    Error,
    internal::{Finding, Result},
};
use serde_json::json;

use crate::{args::DoctorArgs, output::Output};

pub fn run(args: &DoctorArgs, output: &Output) -> Result<()> {
    let (mut findings, candidate) = args.build.to_build(output)?.doctor();
    findings.extend(args.consumer.as_ref().map(|path| consumer::check(path, candidate)).unwrap_or_default());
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
