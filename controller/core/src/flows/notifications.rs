//! Tells a webhook of the problems that open and clear.

use tartfleet_model::base::Time;
use tartfleet_model::view::Problem;

use crate::{cluster::Cluster, state::notifications::Notice, storage::Record};

impl Cluster {
    /// Call it about once a heartbeat, with the problems that `status` shows. Send the message that it
    /// returns, and then call [`Self::notice_sent`].
    pub fn due_notice(&mut self, problems: &[Problem], now: Time) -> Option<Notice> {
        let webhook = &self.fleet.notifications.as_ref()?.webhook_url_file;
        let own = self.notifications.problem();
        let others = Vec::from_iter(
            problems.iter().filter(|problem| Some(*problem) != own.as_ref()).cloned(),
        );
        self.notifications.observe(webhook, &others, self.settings.heartbeat_interval, now)
    }

    pub fn notice_sent(&mut self, notice: Notice, result: Result<(), String>, now: Time) {
        let named = self.fleet.notifications.as_ref();
        if named.is_some_and(|named| named.webhook_url_file == notice.webhook) {
            let heartbeat = self.settings.heartbeat_interval;
            let announced = self.notifications.sent(notice, result, heartbeat, now);
            if let Some(announced) = announced {
                self.unstored.retain(|record| !matches!(record, Record::Announced(_)));
                self.unstored.push(Record::Announced(announced));
            }
        }
    }
}
