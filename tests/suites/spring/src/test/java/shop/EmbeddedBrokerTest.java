package shop;

import org.springframework.kafka.test.context.EmbeddedKafka;

@EmbeddedKafka(kraft = true, partitions = 1, brokerProperties = {"offsets.topic.num.partitions=1", "group.initial.rebalance.delay.ms=0"})
class EmbeddedBrokerTest extends Orders {}
