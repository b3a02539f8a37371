//! HTTP downloads that retry what may pass. reqwest reads the proxy variables and system certificates.

use std::{io::Read, thread, time::Duration};

use reqwest::{StatusCode, blocking::Client};

use crate::{
    error::{Error, ErrorKind, Result},
    event::Event,
    files::too_large,
    model::location::Location,
    settings::Context,
};

const ATTEMPTS: u32 = 3;

enum Failure {
    Passing(String),
    Lasting(String),
    TooLarge,
}

/// The innermost cause says the most, and unlike the outer ones it never holds the URL.
fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

fn attempt(context: &Context, client: &Client, url: &str, limit: u64) -> Result<Vec<u8>, Failure> {
    let mut response = client.get(url).send().map_err(|error| {
        let lasting = error.is_builder() || error.is_redirect();
        let reason = root_cause(&error.without_url());
        if lasting { Failure::Lasting(reason) } else { Failure::Passing(reason) }
    })?;
    let status = response.status();
    if !status.is_success() {
        let reason = format!("the server answered {status}");
        let passing = status.is_server_error()
            || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT);
        return Err(if passing { Failure::Passing(reason) } else { Failure::Lasting(reason) });
    }
    let total = response.content_length();
    let mut bytes = Vec::new();
    let mut buffer = vec![0; 1 << 16];
    while total.unwrap_or(0).max(bytes.len() as u64) <= limit {
        match response.read(&mut buffer) {
            Ok(0) => return Ok(bytes),
            Ok(count) => bytes.extend_from_slice(&buffer[..count]),
            Err(error) => {
                let reason =
                    format!("the transfer stopped after {} bytes: {}", bytes.len(), root_cause(&error));
                return Err(Failure::Passing(reason));
            }
        }
        context.report.emit(Event::Download(bytes.len() as u64, total));
    }
    Err(Failure::TooLarge)
}

pub(super) fn download(context: &Context, url: &str, limit: u64) -> Result<Vec<u8>> {
    let shown = Location::Url(url.to_owned()).to_string();
    let failed = |reason: String| {
        Error::new(
            format!("cannot download {shown}: {reason}"),
            "check the address, the network and HTTPS_PROXY, or get the file another way and give its path \
             (NCCL_SRC_ARCHIVE, or NCCL_SRC_PREBUILT for a bundle)",
        )
        .of_kind(ErrorKind::Download)
    };
    // The blocking client applies the timeout to each read, so a slow transfer can finish.
    let client = Client::builder()
        .user_agent(concat!("nccl-build/", env!("CARGO_PKG_VERSION")))
        .timeout(context.settings.source.download_timeout)
        .referer(false)
        .build()
        .map_err(|error| failed(root_cause(&error.without_url())))?;
    context.report.emit(Event::Phase("Downloading", &shown));
    let mut tries = 1;
    loop {
        match attempt(context, &client, url, limit) {
            Ok(bytes) => return Ok(bytes),
            Err(Failure::TooLarge) => return Err(too_large(&shown, limit)),
            Err(Failure::Passing(reason)) if tries < ATTEMPTS => {
                context.report.emit(Event::Phase("Retrying", &reason));
                thread::sleep(Duration::from_millis(500) * tries);
                tries += 1;
            }
            Err(Failure::Passing(reason) | Failure::Lasting(reason)) => return Err(failed(reason)),
        }
    }
}
