//! The proxy behind hubspoke's verb `inject`. It runs in front of a node's API server and makes chosen requests fail.
//!
//! The harness imports only [`protocol`]. The feature `server` adds the proxy itself.

pub mod protocol;
#[cfg(feature = "server")]
pub mod server;
