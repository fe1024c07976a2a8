//! An address that outlives coordinators, so that a test never has to give up a port and hope to get it back.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

pub struct Relay {
    pub address: String,
    target: Arc<Mutex<Option<String>>>,
}

impl Relay {
    /// Hangs up on every caller until it is pointed somewhere.
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { address: listener.local_addr().unwrap().to_string(), target: Arc::default() };
        let target = relay.target.clone();
        std::thread::spawn(move || {
            for caller in listener.incoming().map_while(Result::ok) {
                if let Some(Ok(callee)) = target.lock().unwrap().as_ref().map(TcpStream::connect) {
                    forward(&caller, &callee);
                    forward(&callee, &caller);
                }
            }
        });
        relay
    }

    pub fn point_at(&self, address: Option<&str>) {
        *self.target.lock().unwrap() = address.map(str::to_owned);
    }
}

fn forward(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    std::thread::spawn(move || {
        let _ = std::io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Both);
    });
}
