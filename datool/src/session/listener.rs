//! Where a server listens, and which listeners the user has asked for.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    path::Path,
};

/// The value of a plain `--requests`.
pub(super) const ANY_LISTENER: &str = "all";

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum ServerAddress {
    Tcp(SocketAddr),
    /// The path as the server gave it to `bind`. An abstract name begins with `@`.
    Unix(String),
}

impl fmt::Display for ServerAddress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(out),
            Self::Unix(path) => path.fmt(out),
        }
    }
}

/// A value of `--requests`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Listener {
    Any,
    Port(u16),
    At(ServerAddress),
}

impl Listener {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let port = text.trim_start_matches("localhost").trim_start_matches(['*', ':']);
        let path = text.strip_prefix("unix:").unwrap_or(text);
        // A URL has slashes too, but a colon comes before the first.
        let is_path = match path.split_once('/') {
            _ if path.starts_with('@') => true,
            Some((first_part, _)) => !first_part.contains(':'),
            None => path.ends_with(".sock"),
        };
        if text == ANY_LISTENER {
            Ok(Self::Any)
        } else if let Ok(port @ 1..) = port.parse() {
            Ok(Self::Port(port))
        } else if let Ok(address) = text.parse() {
            Ok(Self::At(ServerAddress::Tcp(address)))
        } else if is_path {
            Ok(Self::At(ServerAddress::Unix(path.trim_start_matches("./").into())))
        } else {
            Err("expected a port such as :8080, an address such as 127.0.0.1:8080, or a path such as /run/app.sock".into())
        }
    }

    pub(crate) fn matches(&self, listener: &ServerAddress) -> bool {
        match (self, listener) {
            (Self::Any, _) => true,
            (Self::Port(port), ServerAddress::Tcp(own)) => own.port() == *port,
            (Self::At(ServerAddress::Tcp(wanted)), ServerAddress::Tcp(own)) => {
                let covers = |ip: IpAddr| ip.is_unspecified();
                let is_same = wanted.ip().to_canonical() == own.ip().to_canonical();
                wanted.port() == own.port() && (is_same || covers(own.ip()) || covers(wanted.ip()))
            }
            // Either of the two may be relative.
            (Self::At(ServerAddress::Unix(wanted)), ServerAddress::Unix(own)) => {
                let own = own.trim_start_matches("./");
                Path::new(wanted).ends_with(own) || Path::new(own).ends_with(wanted)
            }
            _ => false,
        }
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => ANY_LISTENER.fmt(out),
            Self::Port(port) => write!(out, ":{port}"),
            Self::At(ServerAddress::Unix(path)) if !path.starts_with(['/', '@']) => {
                write!(out, "./{path}")
            }
            Self::At(address) => address.fmt(out),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_understood_as_people_write_it() {
        let tcp = |text: &str| ServerAddress::Tcp(text.parse().unwrap());
        let unix = |text: &str| ServerAddress::Unix(text.into());
        for (text, listener, is_match) in [
            ("8080", tcp("0.0.0.0:8080"), true),
            (" :8080", tcp("[::1]:8080"), true),
            ("localhost:8080", tcp("127.0.0.1:8080"), true),
            (":80", tcp("0.0.0.0:8080"), false),
            ("10.0.0.5:80", tcp("0.0.0.0:80"), true),
            ("10.0.0.5:80", tcp("127.0.0.1:80"), false),
            ("[::1]:80", tcp("[::1]:80"), true),
            ("unix:/run/a.sock", unix("/run/a.sock"), true),
            ("unix:///run/a.sock", unix("/run/a.sock"), true),
            ("/srv/app/socket", unix("socket"), true),
            ("./socket", unix("/srv/app/socket"), true),
            ("/run/a.sock", unix("/run/data.sock"), false),
            ("@bus", unix("@bus"), true),
        ] {
            let parsed = Listener::parse(text).unwrap();
            assert_eq!(parsed.matches(&listener), is_match, "{text}");
            assert_eq!(Listener::parse(&parsed.to_string()), Ok(parsed));
        }
        for wrong in ["", "0", ":70000", "example.com:80", "http://[::1]:80", "localhost:80/pay"] {
            assert!(Listener::parse(wrong).is_err(), "{wrong}");
        }
    }
}
