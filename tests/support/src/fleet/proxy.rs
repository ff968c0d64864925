//! A relay on loopback that can be made to go silent, as a network partition does.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::watch;

pub struct Proxy {
    pub port: u16,
    /// Odd while it is cut.
    era: watch::Sender<u64>,
    runtime: Option<Runtime>,
}

impl Proxy {
    pub fn to(port: u16) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").expect("a free port");
        listener.set_nonblocking(true).expect("a socket");
        let own_port = listener.local_addr().expect("a bound socket").port();
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let (runtime, era) = (runtime.expect("a runtime"), watch::Sender::new(0));
        let eras = era.subscribe();
        runtime.spawn(async move {
            let listener = TcpListener::from_std(listener).expect("a socket");
            while let Ok((near, _)) = listener.accept().await {
                let Ok(far) = TcpStream::connect(("127.0.0.1", port)).await else { continue };
                let _ = (near.set_nodelay(true), far.set_nodelay(true));
                let ((from_near, to_near), (from_far, to_far)) = (near.into_split(), far.into_split());
                tokio::spawn(relay(from_near, to_far, eras.clone()));
                tokio::spawn(relay(from_far, to_near, eras.clone()));
            }
        });
        Self { port: own_port, era, runtime: Some(runtime) }
    }

    /// No connection made until [`Self::heal`] ever carries another byte, and neither of its ends is told.
    pub fn cut(&self) {
        self.era.send_modify(|era| *era |= 1);
    }

    pub fn heal(&self) {
        self.era.send_modify(|era| *era += *era % 2);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

async fn relay(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, era: watch::Receiver<u64>) {
    let born = *era.borrow();
    let mut buffer = vec![0; 1 << 16];
    loop {
        let count = from.read(&mut buffer).await.unwrap_or(0);
        if born % 2 == 1 || *era.borrow() != born {
            std::future::pending::<()>().await;
        }
        if count == 0 || to.write_all(&buffer[..count]).await.is_err() {
            return;
        }
    }
}
