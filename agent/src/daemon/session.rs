//! One stream to one coordinator.

use std::convert::Infallible;
use std::time::Duration;

use lanemap_proto::Connection;
use lanemap_proto::v1::agent_message::Kind as Said;
use lanemap_proto::v1::coordinator_message::Kind as Heard;
use lanemap_proto::v1::{AgentMessage, CoordinatorMessage, Hello};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::outbox::Outbox;

/// For a welcome or an acknowledgement.
const ANSWER_DEADLINE: Duration = Duration::from_secs(60);
/// More than this many unsent messages mean that the coordinator has stopped reading.
const BACKLOG: usize = 32;

pub(super) struct Session<'a> {
    outbox: &'a Outbox,
    outgoing: mpsc::Sender<AgentMessage>,
    incoming: Streaming<CoordinatorMessage>,
    has_delivered: bool,
}

impl<'a> Session<'a> {
    /// Ends when the agent has its welcome and its orders.
    pub async fn open(connection: &Connection, hello: Hello, outbox: &'a Outbox) -> Result<Self, Status> {
        let (outgoing, queue) = mpsc::channel(BACKLOG);
        let open = async {
            say(&outgoing, Said::Hello(hello))?;
            let mut incoming = connection.agents().attach(ReceiverStream::new(queue)).await?.into_inner();
            match (hear(&mut incoming).await?, hear(&mut incoming).await?) {
                (Heard::Welcome(welcome), Heard::Orders(orders)) => outbox.welcomed(welcome, orders),
                _ => return Err(Status::internal("the coordinator did not begin with a welcome and orders")),
            }
            Ok(incoming)
        };
        let incoming = timeout(ANSWER_DEADLINE, open).await.map_err(|_| late("welcome"))??;
        Ok(Self { outbox, outgoing, incoming, has_delivered: false })
    }

    pub fn has_delivered(&self) -> bool {
        self.has_delivered
    }

    /// Reports go one at a time, so they are stored in order and a backlog cannot flood the coordinator.
    pub async fn run(&mut self) -> Result<Infallible, Status> {
        // The prober has a new heartbeat each interval. When it is held up, the last one is repeated.
        let longest_silence = self.outbox.word.borrow().heartbeat().mul_f64(1.25);
        let mut beat_due = Instant::now();
        let mut awaited: Option<(u64, Instant)> = None;
        loop {
            if let Some(heartbeat) = self.outbox.take_heartbeat(Instant::now() >= beat_due) {
                say(&self.outgoing, Said::Heartbeat(heartbeat))?;
                beat_due = Instant::now() + longest_silence;
            }
            if awaited.is_none()
                && let Some(submission) = self.outbox.oldest()
            {
                awaited = Some((submission.sequence, Instant::now() + ANSWER_DEADLINE));
                say(&self.outgoing, Said::Submission(submission))?;
            }
            tokio::select! {
                heard = hear(&mut self.incoming) => match heard? {
                    Heard::Ack(ack) if awaited.take_if(|(sequence, _)| *sequence == ack.sequence).is_some() => {
                        match ack.refusal.as_str() {
                            "" => tracing::info!("the coordinator stored a report"),
                            refusal => tracing::warn!("the coordinator refused a report: {refusal}"),
                        }
                        self.has_delivered = true;
                        self.outbox.acknowledged(ack);
                    }
                    Heard::Orders(orders) => self.outbox.word.send_modify(|word| word.orders = Some(orders)),
                    Heard::Ack(_) | Heard::Welcome(_) => {}
                },
                () = self.outbox.news.notified() => {}
                () = sleep_until(beat_due) => {}
            }
            if awaited.is_some_and(|(_, deadline)| Instant::now() > deadline) {
                return Err(late("acknowledgement"));
            }
        }
    }
}

/// A closed stream is not an error here: the incoming half is about to say why it closed.
fn say(outgoing: &mpsc::Sender<AgentMessage>, kind: Said) -> Result<(), Status> {
    match outgoing.try_send(AgentMessage { kind: Some(kind) }) {
        Err(mpsc::error::TrySendError::Full(_)) => Err(Status::unavailable("it has stopped reading")),
        _ => Ok(()),
    }
}

/// The next message of a kind that this version knows.
async fn hear(incoming: &mut Streaming<CoordinatorMessage>) -> Result<Heard, Status> {
    loop {
        let message = incoming.message().await?.ok_or_else(|| Status::unavailable("it closed the stream"))?;
        if let Some(kind) = message.kind {
            return Ok(kind);
        }
    }
}

fn late(what: &str) -> Status {
    Status::unavailable(format!("no {what} came from the coordinator within {} s", ANSWER_DEADLINE.as_secs()))
}
