//! `doctor`: every problem at once.

mod consumer;

use nccl_build::{
    Error,
    internal::{Finding, Result},
};
use serde_json::json;

use crate::{args::DoctorArgs, output::Output};

pub fn run(args: &DoctorArgs, output: &Output) -> Result<()> {
    let (mut findings, offer) = args.build.to_build(output)?.doctor(args.consumer.is_some());
    findings.extend(args.consumer.iter().zip(offer).flat_map(|(path, offer)| consumer::check(path, offer)));
    let status = |finding: &Finding| match (&finding.outcome, finding.optional) {
        (Ok(_), _) => "ok",
        (Err(_), true) => "note",
        (Err(_), false) => "problem",
    };
    let mut lines = Vec::new();
    let mut checks = Vec::new();
    for finding in &findings {
        let (detail, fix) = match &finding.outcome {
            Ok(found) => (found.as_str(), None),
            Err(error) => (error.problem(), Some(error.fix())),
        };
        lines.push(format!("{:<8} {}: {detail}", status(finding), finding.subject));
        lines.extend(fix.map(|fix| format!("         fix: {fix}")));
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
