//! Listens on the API server's port in its place, and forwards every request that no rule stops.

mod blocked;
mod conflict;
mod control;
mod encoding;
mod journal;
mod progress;
mod relay;
mod request;
mod rules;
mod sweep;
mod tls;
mod user;
mod watch;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Parser;
use futures::future::try_join_all;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpStream};
use tokio::signal::unix::{SignalKind, signal};

use crate::protocol::CONTROL_PORT;
use relay::Relay;
use rules::Rules;
use tls::Keys;

const API_PORT: u16 = 6443;
const PKI_DIR: &str = "/etc/kubernetes/pki";
/// The API server's own limit. With a higher one, a client would queue in the proxy instead of opening a second connection.
const MAX_STREAMS: u32 = 100;
/// The API server's own limit.
const MAX_HEADER_BYTES: u32 = 1 << 20;

/// Runs in front of a node's API server, and applies the rules of `inject`
#[derive(Parser)]
#[command(version)]
struct ProxyArguments {
    /// The node's addresses to listen on. The API server itself listens on loopback
    #[arg(required = true)]
    addresses: Vec<IpAddr>,
}

/// Runs the proxy until it fails or is terminated.
#[tokio::main(flavor = "current_thread")]
pub async fn main() -> ExitCode {
    tracing_subscriber::fmt().with_ansi(false).with_target(false).without_time().init();
    match run(ProxyArguments::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(arguments: ProxyArguments) -> Result<()> {
    // A container's first process has no default handler for SIGTERM.
    let mut terminate = signal(SignalKind::terminate())?;
    let rules = Arc::new(Rules::default());
    let control = listen(Ipv4Addr::LOCALHOST.into(), CONTROL_PORT).await?;
    let mut servers = Vec::new();
    for address in arguments.addresses {
        servers.push(accept_all(listen(address, API_PORT).await?, rules.clone()));
    }
    tokio::select! {
        result = control::serve(control, rules) => result,
        result = try_join_all(servers) => result.map(drop),
        _ = terminate.recv() => anyhow::bail!("terminated"),
    }
}

async fn listen(address: IpAddr, port: u16) -> Result<TcpListener> {
    TcpListener::bind((address, port)).await.with_context(|| format!("cannot listen on {address}:{port}"))
}

async fn accept_all(listener: TcpListener, rules: Arc<Rules>) -> Result<()> {
    loop {
        let (socket, peer) = listener.accept().await.context("cannot accept a connection")?;
        let rules = rules.clone();
        tokio::spawn(async move {
            if let Err(error) = serve(socket, peer, rules).await {
                tracing::info!("the connection from {peer} has ended: {error:#}");
            }
        });
    }
}

async fn serve(socket: TcpStream, peer: SocketAddr, rules: Arc<Rules>) -> Result<()> {
    socket.set_nodelay(true)?;
    // The keys are read for each connection, because `rotate` replaces them.
    let (stream, client) = Keys::read(Path::new(PKI_DIR))?.accept(socket).await?;
    let relay = Arc::new(Relay::new(client, peer, rules));
    let mut server = auto::Builder::new(TokioExecutor::new());
    server
        .http2()
        .max_concurrent_streams(MAX_STREAMS)
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .max_header_list_size(MAX_HEADER_BYTES);
    let service = service_fn(|request| relay.clone().respond(request));
    tokio::select! {
        served = server.serve_connection_with_upgrades(TokioIo::new(stream), service) => {
            served.map_err(anyhow::Error::from_boxed)
        }
        () = relay.server_is_gone.cancelled() => anyhow::bail!("the API server is gone"),
    }
}
