use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use tonic::transport::{Channel, Endpoint};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Ample for storing the largest batch. Without it, a coordinator whose machine vanished would be awaited for ever.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Where a coordinator listens: `http://HOST:PORT`, or just `HOST:PORT`.
#[derive(Clone, Debug)]
pub struct CoordinatorUrl(Endpoint);

impl CoordinatorUrl {
    /// Connects at the first call, and again whenever the connection is lost. Needs a tokio runtime.
    pub fn channel(&self) -> Channel {
        let endpoint = self.0.clone().connect_timeout(CONNECT_TIMEOUT).timeout(CALL_TIMEOUT);
        endpoint.http2_keep_alive_interval(CALL_TIMEOUT).connect_lazy()
    }

    /// Says why a call failed. tonic keeps the useful part, such as "Connection refused", in the deepest source.
    pub fn explain(&self, status: &tonic::Status) -> String {
        match std::iter::successors(std::error::Error::source(status), |error| error.source()).last() {
            Some(cause) => format!("cannot reach the coordinator at {self}: {cause}"),
            None => format!("the coordinator at {self} answered {:?}: {}", status.code(), status.message()),
        }
    }
}

impl FromStr for CoordinatorUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let address = match text.split_once("://") {
            None => text,
            Some(("http", address)) => address,
            Some((scheme, _)) => return Err(format!("`{scheme}` is not supported: use http://HOST:PORT")),
        };
        let endpoint = Endpoint::from_shared(format!("http://{address}")).ok();
        let endpoint = endpoint.filter(|endpoint| endpoint.uri().port_u16().is_some() && endpoint.uri().path() == "/");
        endpoint.map(Self).ok_or_else(|| "expected http://HOST:PORT".to_owned())
    }
}

impl fmt::Display for CoordinatorUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0.uri().to_string().trim_end_matches('/'))
    }
}

#[cfg(test)]
mod tests {
    use super::CoordinatorUrl;

    #[test]
    fn takes_a_host_and_port_with_or_without_the_scheme() {
        let parse = |text: &str| text.parse::<CoordinatorUrl>().ok().map(|url| url.to_string());
        assert_eq!(parse("localhost:7420").unwrap(), "http://localhost:7420");
        assert_eq!(parse("http://[::1]:7420/").unwrap(), "http://[::1]:7420");
        assert_eq!(
            ["https://localhost:1", "localhost", "localhost:99999", "a b:1", ""].map(parse),
            [const { None }; 5]
        );
    }
}
