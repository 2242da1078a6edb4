//! The way to the API server.
//!
//! A kubeconfig that works for kubectl must work here. kube parses it, and this module does what kube
//! leaves out or does otherwise.
//!
//! | File | Owns |
//! |---|---|
//! | `config` | finding and merging kubeconfigs |
//! | `login` | which credential a user has, and when it is renewed |
//! | `credential`, `plugin`, `oidc` | the credentials in files, from an exec plugin, and from an OIDC provider |
//! | `proxy` | which proxy leads to a server |
//! | `transport` | TCP, the proxy's tunnel, TLS and HTTP |
//! | `connect` | the client, which sends a request again after a 401 or a `Retry-After` |
//! | `calls` | deadlines, paged lists and watches |

mod calls;
mod config;
mod connect;
mod credential;
mod kubeconfig;
mod login;
mod oidc;
mod plugin;
mod proxy;
mod transport;

pub use self::calls::{
    DEADLINE, Error, PAGE_SIZE, call, for_each, is_denial, is_older, list, watch,
};
pub use self::config::{Config, daemon_config, user_config};
pub use self::connect::connect;
