use std::net::{SocketAddr, ToSocketAddrs};

use anyhow::Context;
use kernelfleet_agent::{Stop, start_logging};
use kernelfleet_coordinator::Coordinator;
use kernelfleet_corpus::Corpus;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use crate::failure::{Failure, Outcome};
use crate::inputs::OrCorpusFailure;
use crate::output::print_line;

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen, as HOST:PORT; port 0 takes a free one
    #[arg(long, value_name = "ADDR", env = "KERNELFLEET_LISTEN", value_parser = resolve)]
    listen: SocketAddr,
    /// The corpus to store samples in; created if there is none
    #[arg(long, value_name = "STORE", env = "KERNELFLEET_CORPUS")]
    corpus: String,
    /// Listen beyond loopback, although anyone who can connect may then submit campaigns and add samples
    #[arg(long, env = "KERNELFLEET_ALLOW_UNAUTHENTICATED", value_parser = clap::builder::BoolishValueParser::new())]
    allow_unauthenticated: bool,
}

fn resolve(text: &str) -> Result<SocketAddr, String> {
    let mut found = text.to_socket_addrs().map_err(|error| format!("expected HOST:PORT ({error})"))?;
    found.next().ok_or_else(|| "the host has no address".to_owned())
}

impl Args {
    pub fn run(self) -> Outcome {
        let address = self.listen;
        if !address.ip().to_canonical().is_loopback() && !self.allow_unauthenticated {
            return Err(Failure::bad_input(format!(
                "other machines could reach {address}, and there is no authentication; \
                 listen on 127.0.0.1, or pass --allow-unauthenticated on a network that you trust"
            )));
        }
        start_logging(false);
        let runtime = Runtime::new()?;
        let stop = Stop::on_signal(&runtime)?;
        let listener = runtime.block_on(TcpListener::bind(address));
        let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
        let coordinator = Coordinator::recover(Corpus::create(&self.corpus).or_corpus_failure()?)?;
        print_line(format!("listening on http://{}", listener.local_addr()?))?;
        Ok(runtime.block_on(coordinator.serve(listener, stop.token()))?)
    }
}
