//! HTTP downloads that retry what may pass.

use std::{io::Read, net::IpAddr, sync::Arc, thread, time::Duration};

use ureq::{
    Agent, Proxy,
    http::{StatusCode, Uri},
    tls::{Certificate, RootCerts, TlsConfig},
};

use crate::error::{Error, ErrorKind, Result};
use crate::settings::{Context, SourceSettings, Variables};
use crate::{event::Event, files::too_large, model::Location};

const ATTEMPTS: u32 = 3;

enum Failure {
    Passing(String),
    Lasting(String),
    TooLarge,
}

/// As curl reads the variables. ureq by itself has one proxy for every scheme, and no subdomains or networks.
fn proxy(url: &Uri, variables: &Variables) -> Result<Option<Proxy>, ureq::Error> {
    let value = |name: &str| {
        let spellings = [name.to_uppercase(), name.to_owned()];
        spellings.iter().find_map(|name| {
            variables.get(std::ffi::OsStr::new(name))?.to_str().filter(|text| !text.is_empty())
        })
    };
    let Some(address) =
        value(&format!("{}_proxy", url.scheme_str().unwrap_or_default())).or(value("all_proxy"))
    else {
        return Ok(None);
    };
    let (named, host) = (Proxy::new(address)?, url.host().unwrap_or_default());
    let mut proxy = Proxy::builder(named.protocol()).host(named.host()).port(named.port());
    if let Some(user) = named.username() {
        proxy = proxy.username(user).password(named.password().unwrap_or_default());
    }
    for entry in
        value("no_proxy").unwrap_or_default().split(',').map(|entry| entry.trim().trim_start_matches('.'))
    {
        let network =
            entry.parse::<ipnet::IpNet>().ok().zip(host.trim_matches(['[', ']']).parse::<IpAddr>().ok());
        let entry =
            if network.is_some_and(|(network, address)| network.contains(&address)) { host } else { entry };
        proxy = proxy.no_proxy(entry).no_proxy(&format!(".{entry}"));
    }
    proxy.build().map(Some)
}

fn agent(url: &Uri, settings: &SourceSettings) -> Result<Agent, ureq::Error> {
    let certificates = rustls_native_certs::load_native_certs().certs;
    let roots = RootCerts::from(certificates.iter().map(|der| Certificate::from_der(der).to_owned()));
    #[allow(deprecated, reason = "the other provider takes minutes to compile, and each file has a checksum")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(provider).build();
    let config = Agent::config_builder().tls_config(tls).proxy(proxy(url, &settings.network_environment)?);
    // It is for each read, so a slow transfer can finish.
    let timeout = Some(settings.download_timeout);
    let config = config.timeout_connect(timeout).timeout_per_read(timeout).http_status_as_error(false);
    Ok(config.user_agent(concat!("nccl-build/", env!("CARGO_PKG_VERSION"))).build().into())
}

/// A URL may hold a secret, and so may an error that quotes one.
fn reason(error: ureq::Error) -> Failure {
    use ureq::Error::*;
    match error {
        BadUri(_) | Http(_) => Failure::Lasting("an address is not valid".into()),
        TooManyRedirects | RedirectFailed | InvalidProxyUrl => Failure::Lasting(error.to_string()),
        Timeout(_) => Failure::Passing("it timed out".into()),
        _ => Failure::Passing(error.to_string()),
    }
}

fn attempt(context: &Context, url: &str, limit: u64) -> Result<Vec<u8>, Failure> {
    let url: Uri = url.replace(' ', "%20").parse().map_err(|_| reason(ureq::Error::BadUri(String::new())))?;
    let response =
        agent(&url, &context.settings.source).and_then(|agent| agent.get(url).call()).map_err(reason)?;
    let status = response.status();
    if !status.is_success() {
        let reason = format!("the server answered {status}");
        let passing = status.is_server_error()
            || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT);
        return Err(if passing { Failure::Passing(reason) } else { Failure::Lasting(reason) });
    }
    let (total, mut response) = (response.body().content_length(), response.into_body().into_reader());
    let mut bytes = Vec::new();
    let mut buffer = vec![0; 1 << 16];
    while total.unwrap_or(0).max(bytes.len() as u64) <= limit {
        match response.read(&mut buffer) {
            Ok(0) => return Ok(bytes),
            Ok(count) => bytes.extend_from_slice(&buffer[..count]),
            Err(error) => {
                let why = if error.to_string().contains("timeout") {
                    "it timed out".into()
                } else {
                    error.to_string()
                };
                let count = bytes.len();
                return Err(Failure::Passing(format!("the transfer stopped after {count} bytes: {why}")));
            }
        }
        context.events.emit(Event::Download(bytes.len() as u64, total));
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
    context.events.emit(Event::Phase("Downloading", &shown));
    let mut tries = 1;
    loop {
        match attempt(context, url, limit) {
            Ok(bytes) => return Ok(bytes),
            Err(Failure::TooLarge) => return Err(too_large(&shown, limit)),
            Err(Failure::Passing(reason)) if tries < ATTEMPTS => {
                context.events.emit(Event::Phase("Retrying", &reason));
                thread::sleep(Duration::from_millis(500) * tries);
                tries += 1;
            }
            Err(Failure::Passing(reason) | Failure::Lasting(reason)) => return Err(failed(reason)),
        }
    }
}
