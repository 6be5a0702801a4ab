//! Polls the broker for a topic's partitions, and the range of offsets that each has.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use tarn_common::Result;
use tarn_common::threads::locked;
use tokio::sync::watch;

use super::client::{failed, settings};
use crate::warehouse::StreamDefinition;

const INTERVAL: Duration = Duration::from_secs(1);
/// How long one request to the broker may take.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

/// The first offset that a partition still has, and the first after its committed messages.
pub type Extent = (i64, i64);

/// What one poll found out about the topic.
#[derive(Clone, Default)]
pub struct Survey {
    pub extents: BTreeMap<i32, Extent>,
    /// Why `extents` does not cover every partition, if it does not.
    pub trouble: Option<String>,
    /// Whether the broker says that there is no such topic.
    pub is_absent: bool,
}

/// Keeps the last error that the client reported, which says more than a call's timeout does.
#[derive(Default)]
struct LastClientError(Mutex<Option<String>>);

impl ClientContext for LastClientError {
    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *locked(&self.0) = Some(reason.into());
        }
    }
}

impl ConsumerContext for LastClientError {}

/// Starts a thread that surveys the topic each second, until the receiver is dropped. It has a
/// client of its own, so that its requests do not wait behind a fetch.
pub fn start(stream: &StreamDefinition) -> Result<watch::Receiver<Survey>> {
    let client: BaseConsumer<LastClientError> = settings(stream)?
        .create_with_context(LastClientError::default())
        .map_err(failed)?;
    let topic = stream.topic.clone();
    let (sender, receiver) = watch::channel(Survey::default());
    std::thread::Builder::new()
        .name("tarn-kafka".into())
        .spawn(move || {
            loop {
                let surveyed = survey(&client, &topic);

                // Polling makes the client deliver the errors that it has queued.
                (0..100)
                    .map_while(|_| client.poll(Duration::from_millis(1)))
                    .for_each(drop);
                let mut last_error = locked(&client.context().0);
                let survey = match surveyed {
                    Ok(survey) => {
                        *last_error = None;
                        survey
                    }
                    Err(error) => {
                        let reason = last_error.clone().unwrap_or(error.to_string());
                        Survey {
                            trouble: Some(format!("Kafka: {reason}")),
                            ..Survey::default()
                        }
                    }
                };
                drop(last_error);
                if sender.send(survey).is_err() {
                    return;
                }
                std::thread::sleep(INTERVAL);
            }
        })?;
    Ok(receiver)
}

/// Asks the broker once for the topic's partitions and their extents.
fn survey(client: &BaseConsumer<LastClientError>, topic: &str) -> Result<Survey, KafkaError> {
    let metadata = client.fetch_metadata(Some(topic), REQUEST_TIMEOUT)?;
    if let Some(code) = metadata
        .topics()
        .iter()
        .find_map(|topic| topic.error())
        .map(RDKafkaErrorCode::from)
    {
        let trouble = Some(format!("topic {topic}: {code}"));
        let is_absent = code == RDKafkaErrorCode::UnknownTopicOrPartition;
        return Ok(Survey {
            extents: BTreeMap::new(),
            trouble,
            is_absent,
        });
    }

    // Ask for the first and the end offset of each partition that has a leader.
    let partitions = || {
        metadata
            .topics()
            .iter()
            .flat_map(|topic| topic.partitions())
    };
    let offsets_at = |end: Offset| {
        let mut asked = TopicPartitionList::new();
        partitions()
            .filter(|partition| partition.leader() >= 0)
            .try_for_each(|partition| asked.add_partition_offset(topic, partition.id(), end))?;
        let found = if asked.count() == 0 {
            asked
        } else {
            client.offsets_for_times(asked, REQUEST_TIMEOUT)?
        };
        let known = found
            .elements()
            .into_iter()
            .filter(|end| end.error().is_ok())
            .map(|end| (end.partition(), end.offset()));
        Ok::<BTreeMap<_, _>, KafkaError>(
            known
                .filter_map(|(partition, end)| {
                    Some((partition, end.to_raw().filter(|end| *end >= 0)?))
                })
                .collect(),
        )
    };
    let first_offsets = offsets_at(Offset::Beginning)?;
    let end_offsets = offsets_at(Offset::End)?;
    let extents: BTreeMap<_, _> = first_offsets
        .into_iter()
        .filter_map(|(partition, first)| Some((partition, (first, *end_offsets.get(&partition)?))))
        .collect();

    // A partition that did not give both is reported as having no leader.
    let leaderless = partitions().find(|partition| !extents.contains_key(&partition.id()));
    Ok(Survey {
        trouble: leaderless.map(|partition| {
            format!(
                "partition {} of topic {topic} has no leader",
                partition.id()
            )
        }),
        extents,
        is_absent: false,
    })
}
