//! HTTP downloads that retry what may pass.

use std::{ffi::OsStr, io::Read, net::IpAddr, sync::Arc, thread, time::Duration};

use ipnet::IpNet;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Proxy, http::StatusCode, http::Uri};

use crate::settings::{SourceSettings, Variables};
use crate::{context::Context, event::Event, files::too_large, model::Location, prelude::*};

const ATTEMPTS: u32 = 3;

enum Failure {
    Passing(String),
    Lasting(String),
    TooLarge,
}

/// As curl reads the variables. ureq by itself has one proxy for every scheme, and no subdomains or networks.
fn proxy(url: &Uri, variables: &Variables) -> Result<Option<Proxy>, ureq::Error> {
    let set = |name: &str| variables.get(OsStr::new(name))?.to_str().filter(|text| !text.is_empty());
    let value = |name: &str| set(&name.to_uppercase()).or(set(name));
    let address = value(&format!("{}_proxy", url.scheme_str().unwrap_or_default())).or(value("all_proxy"));
    let Some(named) = address.map(Proxy::new).transpose()? else { return Ok(None) };
    let mut proxy = Proxy::builder(named.protocol()).host(named.host()).port(named.port());
    if let Some(user) = named.username() {
        proxy = proxy.username(user).password(named.password().unwrap_or_default());
    }
    let host = url.host().unwrap_or_default();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    let entries = value("no_proxy").unwrap_or_default().split(',');
    for entry in entries.map(|entry| entry.trim().trim_start_matches('.')) {
        let is_in_network = entry.parse().is_ok_and(|net: IpNet| address.iter().any(|ip| net.contains(ip)));
        let entry = if is_in_network { host } else { entry };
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
    let timeout = Some(Duration::from_secs(settings.timeout_seconds.into()));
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
    let (status, total) = (response.status(), response.body().content_length());
    if !status.is_success() {
        let is_busy = [StatusCode::TOO_MANY_REQUESTS, StatusCode::REQUEST_TIMEOUT].contains(&status);
        let failure = if is_busy || status.is_server_error() { Failure::Passing } else { Failure::Lasting };
        return Err(failure(format!("the server answered {status}")));
    }
    let (mut body, mut bytes) = (response.into_body().into_reader(), Vec::new());
    while total.unwrap_or(0).max(bytes.len() as u64) <= limit {
        match body.by_ref().take(1 << 16).read_to_end(&mut bytes).map_err(|error| reason(error.into())) {
            Ok(0) => return Ok(bytes),
            Err(Failure::Passing(why) | Failure::Lasting(why)) => {
                let why = format!("the transfer stopped after {} bytes: {why}", bytes.len());
                return Err(Failure::Passing(why));
            }
            _ => context.emit(Event::Download(bytes.len() as u64, total)),
        }
    }
    Err(Failure::TooLarge)
}

pub(super) fn download(context: &Context, url: &str, limit: u64) -> Result<Vec<u8>> {
    let (shown, mut tries) = (Location::Url(url.to_owned()).to_string(), 0);
    context.phase("Downloading", &shown);
    loop {
        thread::sleep(Duration::from_millis(500) * tries);
        tries += 1;
        match attempt(context, url, limit) {
            Ok(bytes) => return Ok(bytes),
            Err(Failure::TooLarge) => return Err(too_large(&shown, limit)),
            Err(Failure::Passing(why)) if tries < ATTEMPTS => context.phase("Retrying", why),
            Err(Failure::Passing(why) | Failure::Lasting(why)) => {
                bail!(Download: "cannot download {shown}: {why}";
                    fix: "check the address, the network and HTTPS_PROXY, or get the file another way and \
                     give its path (NCCL_SRC_ARCHIVE, or NCCL_SRC_PREBUILT for a bundle)")
            }
        }
    }
}
