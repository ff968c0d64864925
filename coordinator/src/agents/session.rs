//! One agent's stream, from Hello until it ends.

use std::net::IpAddr;
use std::sync::Arc;

use lanemap_model::NodeName;
use lanemap_proto::v1::agent_message::Kind as Received;
use lanemap_proto::v1::coordinator_message::Kind as Reply;
use lanemap_proto::v1::{self, Ack, CoordinatorMessage, Orders, Submission, Welcome};
use parking_lot::Mutex;
use tokio::time::Instant;
use tonic::{Code, Status};

use super::frames::Frames;
use crate::access::Caller;
use crate::context::Context;
use crate::counters::Outcome;
use crate::fleet::{Backup, Event, Hello, Node, ReceivedReport};
use crate::limits;
use crate::lines::ToAgent;
use crate::text::printable;

/// An agent keeps its name against others until it has missed this many heartbeats.
const NAME_TIMEOUT_BEATS: u32 = 3;

pub async fn serve(context: Arc<Context>, caller: Caller, address: Option<IpAddr>, mut frames: Frames, to: ToAgent) {
    let greeting = Box::pin(Session::open(&context, caller, address, &mut frames, &to));
    let ending = match context.unless_stopping(greeting).await {
        Ok(session) => session.run(frames).await,
        Err(refusal) => Err(refusal),
    };
    if let Err(status) = ending {
        let _ = to.try_send(Box::new(Err(status)));
    }
}

struct Session<'a> {
    context: &'a Context,
    name: NodeName,
    agent_id: String,
    /// Marks the node as this stream's.
    stream: u64,
    replies: &'a ToAgent,
    sent_orders: Mutex<Option<Orders>>,
}

impl<'a> Session<'a> {
    async fn open(
        context: &'a Context,
        caller: Caller,
        address: Option<IpAddr>,
        frames: &mut Frames,
        replies: &'a ToAgent,
    ) -> Result<Self, Status> {
        let first = frames.next(limits::HELLO_TIMEOUT).await?;
        let Some(Received::Hello(hello)) = first.and_then(|(message, _)| message.kind) else {
            return Err(Status::invalid_argument("an agent's first message must be Hello"));
        };
        let v1::Hello { name, agent_id, version, copy_id, backup, last_stored, takes_surveys } = hello;
        let name = lanemap_proto::parse_name(&name)?;
        caller.may_report(&name)?;
        if !(1..=64).contains(&agent_id.len()) || agent_id.contains(char::is_control) {
            return Err(Status::invalid_argument("an agent_id must be 1 to 64 bytes of plain text"));
        }
        if copy_id.len() > 64 {
            return Err(Status::invalid_argument("a copy_id may be 64 bytes at most"));
        }
        let stream = rand::random_range(1..=u64::MAX);
        let session =
            Self { context, name, agent_id: agent_id.clone(), stream, replies, sent_orders: Mutex::default() };
        let address = address.map_or("a local process".into(), |address| address.to_canonical().to_string());
        let name_timeout = context.timing.heartbeat * NAME_TIMEOUT_BEATS;
        let backup = backup.map(|wire| Backup::read(wire, session.name.as_str(), &context.log.fleet.view().pause));
        let version = printable(&version);
        session
            .claim(Hello {
                stream,
                agent_id,
                copy_id,
                version,
                address,
                name_timeout,
                backup,
                last_stored,
                takes_surveys,
            })
            .await?;
        Ok(session)
    }

    /// Takes the name, unless another live agent has it.
    async fn claim(&self, hello: Hello) -> Result<(), Status> {
        let log = &self.context.log;
        match log.member(&self.name) {
            // Its holder may just have left another coordinator.
            Some(node) if hello.finds_name_held(&node) => log.catch_up().await?,
            None if log.fleet.view().member_count() >= limits::NODES => {
                let limit = limits::NODES;
                return Err(Status::resource_exhausted(format!("the fleet is at its limit of {limit} nodes")));
            }
            _ => {}
        }
        let address = hello.address.clone();
        let is_news = self.apply(Event::Hello(hello)).await?;
        let Ok(node) = self.node() else {
            if is_news {
                tracing::warn!("a second agent, at {address}, claims the name {}", self.name);
            }
            return Err(Status::already_exists(format!("another agent is already reporting as {}", self.name)));
        };
        node.liveness.hear();
        Ok(())
    }

    async fn apply(&self, event: Event) -> Result<bool, Status> {
        self.context.log.apply_with_cards(&self.name, &event).await
    }

    /// The node, as long as it is this stream's.
    fn node(&self) -> Result<Arc<Node>, Status> {
        match self.context.log.member(&self.name) {
            Some(node) if node.state.stream == self.stream => Ok(node),
            Some(_) => Err(Status::aborted(format!("a later stream has taken over {}", self.name))),
            None => Err(self.removed()),
        }
    }

    fn removed(&self) -> Status {
        Status::aborted(format!("{} was removed from the fleet", self.name))
    }

    async fn run(&self, frames: Frames) -> Result<(), Status> {
        let streams = &self.context.counters.streams;
        streams.inc();
        let ending = self.exchange_messages(frames).await;
        self.context.lines.detach(&self.name, self.stream);
        streams.dec();
        if self.context.log.condition.borrow().is_good() {
            // If this fails, the name comes free a few heartbeats later.
            let _ = Box::pin(self.apply(Event::Disconnect { stream: self.stream })).await;
        }
        ending
    }

    async fn exchange_messages(&self, frames: Frames) -> Result<(), Status> {
        let welcome = self.node().map(|node| Welcome {
            heartbeat_ms: self.context.timing.heartbeat.as_millis() as u64,
            last_sequence: node.state.last_sequence,
            has_report: node.state.reports > 0 && !node.state.lacks_report,
        })?;
        self.reply(Reply::Welcome(welcome)).await?;
        // An agent expects its orders before any call.
        self.send_new_orders().await?;
        self.context.lines.attach(&self.name, self.stream, self.replies.clone());
        tokio::select! {
            biased;
            ending = self.pass_on_orders() => ending,
            ending = self.listen(frames) => ending,
            () = self.replies.closed() => Ok(()),
            () = self.context.store_lost() => Err(Status::unavailable("the coordinator has lost its store")),
        }
    }

    async fn reply(&self, kind: Reply) -> Result<(), Status> {
        let message = Box::new(Ok(CoordinatorMessage { kind: Some(kind) }));
        let sent = self.replies.send_timeout(message, limits::REQUEST_TIMEOUT).await;
        sent.map_err(|_| Status::deadline_exceeded("the agent is not reading"))
    }

    async fn pass_on_orders(&self) -> Result<(), Status> {
        let mut changes = self.node()?.liveness.changes();
        loop {
            self.send_new_orders().await?;
            changes.changed().await.map_err(|_| self.removed())?;
        }
    }

    async fn send_new_orders(&self) -> Result<(), Status> {
        let orders = self.orders()?;
        let is_new = self.sent_orders.lock().replace(orders.clone()).as_ref() != Some(&orders);
        if is_new { self.reply(Reply::Orders(orders)).await } else { Ok(()) }
    }

    fn orders(&self) -> Result<Orders, Status> {
        let (node, view) = (self.node()?, self.context.log.fleet.view());
        let reason = node.state.operator_pause().or(view.pause.reason.as_ref());
        Ok(Orders {
            paused: reason.is_some(),
            pause_reason: reason.cloned().unwrap_or_default(),
            resume_id: node.state.pause.resume_id,
            probe: node.state.probe,
            backup: Some(node.backup(&view.pause)),
            lifted_self_pause: Some(node.state.lifted_self_pause),
        })
    }

    /// A message that has been read is seen through, even when the coordinator is stopping.
    async fn listen(&self, mut frames: Frames) -> Result<(), Status> {
        let mut has_vitals = false;
        // The time by which the messages so far would have been sent at the steady rate.
        let mut due = Instant::now();
        loop {
            due = due.max(Instant::now()) + limits::MESSAGE_GAP;
            let ahead = due.duration_since(Instant::now()).saturating_sub(limits::MESSAGE_GAP * limits::MESSAGE_BURST);
            let next = async {
                if !ahead.is_zero() {
                    tokio::time::sleep(ahead).await;
                }
                frames.next(self.context.timing.stale_after).await
            };
            let Some((message, _reservation)) = self.context.unless_stopping(next).await? else { return Ok(()) };
            self.node()?.liveness.hear();
            // Boxed, so that an idle stream does not carry their size.
            match message.kind {
                Some(Received::Heartbeat(heartbeat)) => has_vitals = Box::pin(self.take_heartbeat(heartbeat)).await?,
                Some(Received::Submission(submission)) => Box::pin(self.acknowledge(submission, has_vitals)).await?,
                Some(Received::Survey(reply)) => self.context.lines.receive(&self.name, self.stream, reply),
                Some(Received::Hello(_)) => return Err(Status::invalid_argument("an agent says Hello only once")),
                None => {}
            }
        }
    }

    /// Says whether it had vitals.
    async fn take_heartbeat(&self, heartbeat: v1::Heartbeat) -> Result<bool, Status> {
        let has_vitals = heartbeat.vitals.is_some();
        self.apply(Event::Heartbeat { stream: self.stream, heartbeat: heartbeat.try_into()? }).await?;
        Ok(has_vitals)
    }

    async fn acknowledge(&self, submission: Submission, has_vitals: bool) -> Result<(), Status> {
        let sequence = submission.sequence;
        let result = self.take_report(submission, has_vitals).await;
        self.context.counters.count_report(result.as_ref().map_or(Outcome::Failed, |(outcome, _)| *outcome));
        let refusal = result?.1;
        // The agent drops the report once it is acknowledged, so it must first have the holds that came of it.
        self.send_new_orders().await?;
        self.reply(Reply::Ack(Ack { sequence, refusal })).await
    }

    /// With the reason for a refusal.
    async fn take_report(&self, submission: Submission, has_vitals: bool) -> Result<(Outcome, String), Status> {
        let Context { log, allow_simulated, .. } = self.context;
        let sequence = submission.sequence;
        if sequence == 0 {
            return Ok((Outcome::Refused, "a submission's sequence starts from 1".into()));
        }
        let received_at = log.fleet.now();
        let node = self.node()?;
        let is_repeat = match (node.state.reports, node.state.last_sequence) {
            (0, _) => false,
            (_, last @ 1..) if sequence >= last => sequence == last,
            _ => log.store.has_report(&self.name, &self.agent_id, sequence).await?,
        };
        if is_repeat {
            return Ok((Outcome::Repeated, String::new()));
        }
        let report = ReceivedReport { submission, received_at, allow_simulated: *allow_simulated, has_vitals };
        match self.apply(Event::Report { stream: self.stream, report }).await {
            Ok(true) => Ok((Outcome::Stored, String::new())),
            // The name is no longer this stream's.
            Ok(false) => Err(self.node().err().unwrap_or_else(|| self.removed())),
            Err(refusal) if refusal.code() == Code::FailedPrecondition => {
                let reason = printable(refusal.message());
                tracing::warn!("refused a report from {}: {reason}", self.name);
                Ok((Outcome::Refused, reason))
            }
            Err(failure) => Err(failure),
        }
    }
}
