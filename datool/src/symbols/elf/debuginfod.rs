//! Fetches debug files from the servers in `DEBUGINFOD_URLS`, into temporary files without a name.

use std::{fs::File, io, time::Duration};

use anyhow::Result;
use ureq::{
    Agent,
    tls::{Certificate, RootCerts, TlsConfig},
};

use super::debug_file::{has_build_id, hexadecimal};

const MAX_FILE_BYTES: u64 = 8 << 30;
const CONNECT_TIME: Duration = Duration::from_secs(5);
/// A server may have to unpack a package first.
const ANSWER_TIME: Duration = Duration::from_secs(30);
const DOWNLOAD_TIME: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(in crate::symbols) struct Debuginfod {
    /// One that has failed is taken out.
    servers: Vec<String>,
}

impl Debuginfod {
    pub(in crate::symbols) fn of_environment() -> Self {
        let words = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
        // Other clients' settings, such as `ima:enforcing`, stand among the addresses.
        let servers = words.split_whitespace().filter(|word| !word.starts_with("ima:"));
        let url = |server: &str| {
            let scheme = if server.contains("://") { "" } else { "http://" };
            format!("{scheme}{}", server.trim_end_matches('/'))
        };
        Self { servers: servers.map(url).collect() }
    }

    /// `name` is that of the file with this build id.
    pub(super) fn fetch(
        &mut self,
        id: &[u8],
        name: &str,
        problems: &mut Vec<String>,
    ) -> Option<File> {
        for server in self.servers.clone() {
            match download(&format!("{server}/buildid/{}/debuginfo", hexadecimal(id)), name) {
                Ok(Some(file)) if has_build_id(&file, id) => return Some(file),
                Ok(Some(_)) => problems.push(format!(
                    "the debug file that a server sent for {name} is ignored: it belongs to another build"
                )),
                Ok(None) => {}
                Err(error) => {
                    self.servers.retain(|other| *other != server);
                    // Without the part before `@`, which may hold a password.
                    let host = server.rsplit('@').next().unwrap_or_default();
                    problems.push(format!(
                        "no more debug files are fetched from {host}: {error:#}; check DEBUGINFOD_URLS"
                    ));
                }
            }
        }
        None
    }
}

/// `None` if the server does not have it.
fn download(url: &str, name: &str) -> Result<Option<File>> {
    // It fails only if that has been done before.
    #[allow(deprecated, reason = "the other provider takes minutes to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // The machine's own list has the authorities of its owner too.
    let trusted = rustls_native_certs::load_native_certs().certs;
    let roots = RootCerts::from(trusted.iter().map(|it| Certificate::from_der(it).to_owned()));
    let settings = Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(roots).build())
        .timeout_connect(Some(CONNECT_TIME))
        .timeout_recv_response(Some(ANSWER_TIME))
        .timeout_global(Some(DOWNLOAD_TIME));
    let body = match Agent::from(settings.build()).get(url).call() {
        Err(ureq::Error::StatusCode(404)) => return Ok(None),
        response => response?.into_body(),
    };
    log::info!("fetching the debug file of {}", name.escape_debug());
    let mut file = tempfile::tempfile()?;
    io::copy(&mut body.into_with_config().limit(MAX_FILE_BYTES).reader(), &mut file)?;
    Ok(Some(file))
}
