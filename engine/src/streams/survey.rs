//! What a topic looks like: its partitions, and the offsets that each has.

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
use crate::warehouse::Stream;

const INTERVAL: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(3);

/// The first offset that a partition still has, and the first after its committed messages.
pub type Extent = (i64, i64);

#[derive(Clone, Default)]
pub struct Survey {
    pub extents: BTreeMap<i32, Extent>,
    /// Why those are not of all partitions.
    pub trouble: Option<String>,
    /// Whether the broker says that there is no such topic.
    pub is_absent: bool,
}

/// Keeps the last thing that the client complained of, which says more than a call's timeout does.
#[derive(Default)]
struct Complaints(Mutex<Option<String>>);

impl ClientContext for Complaints {
    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *locked(&self.0) = Some(reason.into());
        }
    }
}

impl ConsumerContext for Complaints {}

/// Surveys the topic each second, on connections that no fetch is waiting on, until nobody listens.
pub fn start(stream: &Stream) -> Result<watch::Receiver<Survey>> {
    let client: BaseConsumer<Complaints> = settings(stream)?
        .create_with_context(Complaints::default())
        .map_err(failed)?;
    let (topic, (sender, receiver)) = (stream.topic.clone(), watch::channel(Survey::default()));
    std::thread::Builder::new()
        .name("tarn-kafka".into())
        .spawn(move || {
            loop {
                let surveyed = survey(&client, &topic);
                (0..100)
                    .map_while(|_| client.poll(Duration::from_millis(1)))
                    .for_each(drop);
                let mut complaint = locked(&client.context().0);
                let survey = surveyed
                    .inspect(|_| *complaint = None)
                    .unwrap_or_else(|error| Survey {
                        trouble: Some(format!(
                            "Kafka: {}",
                            complaint.clone().unwrap_or(error.to_string())
                        )),
                        ..Survey::default()
                    });
                drop(complaint);
                if sender.send(survey).is_err() {
                    return;
                }
                std::thread::sleep(INTERVAL);
            }
        })?;
    Ok(receiver)
}

fn survey(client: &BaseConsumer<Complaints>, topic: &str) -> Result<Survey, KafkaError> {
    let metadata = client.fetch_metadata(Some(topic), PATIENCE)?;
    if let Some(code) = metadata
        .topics()
        .iter()
        .find_map(|topic| topic.error())
        .map(RDKafkaErrorCode::from)
    {
        let (trouble, is_absent) = (
            Some(format!("topic {topic}: {code}")),
            code == RDKafkaErrorCode::UnknownTopicOrPartition,
        );
        return Ok(Survey {
            extents: BTreeMap::new(),
            trouble,
            is_absent,
        });
    }
    let partitions = || {
        metadata
            .topics()
            .iter()
            .flat_map(|topic| topic.partitions())
    };
    let ends = |end: Offset| {
        let mut asked = TopicPartitionList::new();
        partitions()
            .filter(|partition| partition.leader() >= 0)
            .try_for_each(|partition| asked.add_partition_offset(topic, partition.id(), end))?;
        let found = if asked.count() == 0 {
            asked
        } else {
            client.offsets_for_times(asked, PATIENCE)?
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
    let (firsts, lasts) = (ends(Offset::Beginning)?, ends(Offset::End)?);
    let extents: BTreeMap<_, _> = firsts
        .into_iter()
        .filter_map(|(partition, first)| Some((partition, (first, *lasts.get(&partition)?))))
        .collect();
    let silent = partitions().find(|partition| !extents.contains_key(&partition.id()));
    Ok(Survey {
        trouble: silent.map(|partition| {
            format!(
                "partition {} of topic {topic} has no leader",
                partition.id()
            )
        }),
        extents,
        is_absent: false,
    })
}
