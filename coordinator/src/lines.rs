//! The agents that are attached to this coordinator, as a survey of the network calls them.

use lanemap_model::NodeName;
use lanemap_proto::v1::coordinator_message::Kind;
use lanemap_proto::v1::survey_call::Kind as Call;
use lanemap_proto::v1::survey_reply::Kind as Answer;
use lanemap_proto::v1::{CoordinatorMessage, SurveyCall, SurveyReply};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::mpsc;
use tonic::Status;

/// Boxed, since even an idle channel has room for 32.
pub type ToAgent = mpsc::Sender<Box<Result<CoordinatorMessage, Status>>>;
/// Gets at most one reply for each call, and one last word. A reply of no kind says that the stream has ended.
pub type Inbox = mpsc::UnboundedSender<(NodeName, SurveyReply)>;

#[derive(Default)]
pub struct Lines(Mutex<FxHashMap<NodeName, Line>>);

struct Line {
    stream: u64,
    agent: ToAgent,
    seat: Option<Seat>,
}

/// An agent's part in one survey.
struct Seat {
    survey: u64,
    /// The exchange that it has yet to answer.
    awaited: Option<u32>,
    inbox: Inbox,
}

impl Line {
    /// An agent that is not reading misses the call, and so does not answer it.
    fn send(&self, call: SurveyCall) {
        let _ = self.agent.try_send(Box::new(Ok(CoordinatorMessage { kind: Some(Kind::Survey(call)) })));
    }

    fn is_in(&self, survey: u64) -> bool {
        self.seat.as_ref().is_some_and(|seat| seat.survey == survey)
    }

    fn end(self, name: &NodeName) {
        if let Some(Seat { survey, inbox, .. }) = self.seat {
            let _ = inbox.send((name.clone(), SurveyReply { survey, ..SurveyReply::default() }));
        }
    }
}

impl Lines {
    pub fn attach(&self, name: &NodeName, stream: u64, agent: ToAgent) {
        if let Some(earlier) = self.0.lock().insert(name.clone(), Line { stream, agent, seat: None }) {
            earlier.end(name);
        }
    }

    pub fn detach(&self, name: &NodeName, stream: u64) {
        let mut lines = self.0.lock();
        if lines.get(name).is_some_and(|line| line.stream == stream)
            && let Some(line) = lines.remove(name)
        {
            line.end(name);
        }
    }

    pub fn has(&self, name: &NodeName) -> bool {
        self.0.lock().contains_key(name)
    }

    /// Says whether the agent is attached here.
    pub fn call(&self, name: &NodeName, call: SurveyCall, inbox: &Inbox) -> bool {
        let mut lines = self.0.lock();
        let Some(line) = lines.get_mut(name) else { return false };
        line.seat = Some(Seat { survey: call.survey, awaited: Some(call.exchange), inbox: inbox.clone() });
        line.send(call);
        true
    }

    /// `name` is the stream's own, so an agent answers for no other node. What nobody asked for is dropped.
    pub fn receive(&self, name: &NodeName, stream: u64, reply: SurveyReply) {
        let mut lines = self.0.lock();
        let Some(line) = lines.get_mut(name).filter(|line| line.stream == stream) else { return };
        let Some(seat) = line.seat.as_mut().filter(|seat| seat.survey == reply.survey) else { return };
        let is_last = matches!(reply.kind, Some(Answer::Left(_)));
        if is_last || seat.awaited.take_if(|awaited| *awaited == reply.exchange).is_some() {
            let _ = seat.inbox.send((name.clone(), reply));
        }
        line.seat.take_if(|_| is_last);
    }

    /// Tells a survey's agents that it is still being conducted.
    pub fn keep(&self, survey: u64) {
        for line in self.0.lock().values().filter(|line| line.is_in(survey)) {
            line.send(SurveyCall { survey, exchange: 0, kind: Some(Call::Stay(true)) });
        }
    }

    pub fn dismiss(&self, survey: u64) {
        for line in self.0.lock().values_mut().filter(|line| line.is_in(survey)) {
            line.seat = None;
            line.send(SurveyCall { survey, exchange: 0, kind: Some(Call::Leave(true)) });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_answer_to_an_agent_s_own_call_gets_through() {
        let (lines, [a, b]) = (Lines::default(), ["a", "b"].map(|name| name.parse::<NodeName>().unwrap()));
        let ((agent, _calls), (inbox, mut replies)) = (mpsc::channel(4), mpsc::unbounded_channel());
        lines.attach(&a, 1, agent.clone());
        lines.attach(&b, 2, agent);
        assert!(lines.call(&a, SurveyCall { survey: 7, exchange: 3, kind: None }, &inbox));

        let reply = |survey, exchange| SurveyReply { survey, exchange, kind: Some(Answer::Joined(Default::default())) };
        for (name, stream, survey, exchange) in [(&b, 2, 7, 3), (&a, 2, 7, 3), (&a, 1, 6, 3), (&a, 1, 7, 2)] {
            lines.receive(name, stream, reply(survey, exchange));
        }
        assert!(replies.is_empty());
        (0..2).for_each(|_| lines.receive(&a, 1, reply(7, 3)));
        assert_eq!((replies.try_recv().unwrap().0, replies.len()), (a.clone(), 0));

        lines.detach(&a, 1);
        assert_eq!(replies.try_recv().unwrap().1.kind, None);
    }
}
