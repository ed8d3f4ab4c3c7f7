//! Reaching a server: TLS, the proxy, and how long to wait.

use std::io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};

use ureq::http::{Request, Response};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::failure::Failure;
use super::settings::{self, Timeout};
use super::wait;

pub(super) struct Connections {
    agent: Agent,
    timeout: Timeout,
}

impl Connections {
    pub(super) fn new(timeout: Timeout) -> crate::Result<Connections> {
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but the other provider is a large C build"
        )]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
        let limit = Some(timeout.duration);
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_resolve(limit)
            .timeout_connect(limit)
            .timeout_recv_response(limit)
            .timeout_per_read(limit)
            .proxy(settings::proxy()?)
            .user_agent(settings::user_agent())
            .tls_config(tls.build());
        Ok(Connections { agent: config.build().into(), timeout })
    }

    /// The response of `host`, whatever its status.
    pub(super) fn run(&self, host: &str, request: Request<()>) -> Result<Response<Body>, Failure> {
        let agent = self.agent.clone();
        wait::for_call(move || agent.run(request))?.map_err(|cause| self.failure(host, cause))
    }

    pub(super) fn failure(&self, host: &str, cause: ureq::Error) -> Failure {
        let Timeout { duration, variable } = self.timeout;
        let way = if self.agent.config().proxy().is_some() { ", with a proxy set" } else { "" };
        match cause {
            ureq::Error::Timeout(_) => Failure::Unreachable(format!(
                "{host} is out of reach{way} (silent for {duration:?}; {variable} sets that limit)"
            )),
            ureq::Error::Io(cause)
                if matches!(
                    cause.kind(),
                    BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof
                ) =>
            {
                Failure::Broken(format!("the connection to {host} broke{way} ({cause})"))
            }
            _ => Failure::Unreachable(format!("{host} is out of reach{way} ({cause})")),
        }
    }
}

impl Drop for Connections {
    /// Ends any request that a cancellation left behind.
    fn drop(&mut self) {
        self.agent.clone().shutdown();
    }
}
