package kafka

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/IBM/sarama"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

var ctx = context.Background()

func unless(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}

type franz struct{ *kgo.Client }

func newFranz(t *testing.T) franz {
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers()...), kgo.AllowAutoTopicCreation(), kgo.MetadataMinAge(50*time.Millisecond))
	must(t, err)
	t.Cleanup(client.Close)
	return franz{client}
}

func (c franz) create(topic string) error {
	_, err := kadm.NewClient(c.Client).CreateTopic(ctx, 1, 1, nil, topic)
	return unless(err, kerr.TopicAlreadyExists)
}

func (c franz) produce(topic, key string, value []byte) (int64, error) {
	produced, err := c.ProduceSync(ctx, &kgo.Record{Topic: topic, Key: []byte(key), Value: value}).First()
	return produced.Offset, err
}

func (c franz) end(topic string) (int64, error) {
	ends, err := kadm.NewClient(c.Client).ListEndOffsets(ctx, topic)
	end, _ := ends.Lookup(topic, 0)
	return end.Offset, errors.Join(err, ends.Error())
}

func (franz) read(t *testing.T, topic string, offset int64, deliver func(record)) error {
	start := map[string]map[int32]kgo.Offset{topic: {0: kgo.NewOffset().At(offset)}}
	consumer, err := kgo.NewClient(kgo.SeedBrokers(brokers()...), kgo.ConsumePartitions(start))
	if err != nil {
		return err
	}
	t.Cleanup(consumer.Close)
	go func() {
		for t.Context().Err() == nil {
			consumer.PollFetches(t.Context()).EachRecord(func(r *kgo.Record) { deliver(record{string(r.Key), r.Offset}) })
		}
	}()
	return nil
}

type saramaClient struct {
	sarama.Client
	producer sarama.SyncProducer
}

func newSarama(t *testing.T) saramaClient {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true
	config.Producer.Compression = sarama.CompressionSnappy
	client, err := sarama.NewClient(brokers(), config)
	must(t, err)
	producer, err := sarama.NewSyncProducerFromClient(client)
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(producer.Close(), client.Close())) })
	return saramaClient{client, producer}
}

func (c saramaClient) create(topic string) error {
	admin, err := sarama.NewClusterAdminFromClient(c.Client)
	if err != nil {
		return err
	}
	err = admin.CreateTopic(topic, &sarama.TopicDetail{NumPartitions: 1, ReplicationFactor: 1}, false)
	return unless(err, sarama.ErrTopicAlreadyExists)
}

func (c saramaClient) produce(topic, key string, value []byte) (int64, error) {
	_, offset, err := c.producer.SendMessage(&sarama.ProducerMessage{Topic: topic, Key: sarama.StringEncoder(key), Value: sarama.ByteEncoder(value)})
	return offset, err
}

func (c saramaClient) end(topic string) (int64, error) {
	return c.GetOffset(topic, 0, sarama.OffsetNewest)
}

func (saramaClient) read(t *testing.T, topic string, offset int64, deliver func(record)) error {
	consumer, err := sarama.NewConsumer(brokers(), nil)
	if err != nil {
		return err
	}
	partition, err := consumer.ConsumePartition(topic, 0, offset)
	if err != nil {
		return err
	}
	t.Cleanup(func() { must(t, errors.Join(partition.Close(), consumer.Close())) })
	go func() {
		for message := range partition.Messages() {
			deliver(record{string(message.Key), message.Offset})
		}
	}()
	return nil
}

type kafkaGo struct{ *kafkago.Client }

func newKafkaGo() kafkaGo {
	return kafkaGo{&kafkago.Client{Addr: kafkago.TCP(brokers()...)}}
}

func (c kafkaGo) create(topic string) error {
	config := kafkago.TopicConfig{Topic: topic, NumPartitions: 1, ReplicationFactor: 1}
	created, err := c.CreateTopics(ctx, &kafkago.CreateTopicsRequest{Topics: []kafkago.TopicConfig{config}})
	if err != nil {
		return err
	}
	return unless(created.Errors[topic], kafkago.TopicAlreadyExists)
}

func (kafkaGo) withLeader(topic string, use func(*kafkago.Conn) (int64, error)) (int64, error) {
	leader, err := kafkago.DialLeader(ctx, "tcp", brokers()[0], topic, 0)
	if err != nil {
		return 0, err
	}
	defer leader.Close()
	return use(leader)
}

func (c kafkaGo) produce(topic, key string, value []byte) (int64, error) {
	return c.withLeader(topic, func(leader *kafkago.Conn) (int64, error) {
		_, _, offset, _, err := leader.WriteCompressedMessagesAt(nil, kafkago.Message{Key: []byte(key), Value: value})
		return offset, err
	})
}

func (c kafkaGo) end(topic string) (int64, error) {
	return c.withLeader(topic, (*kafkago.Conn).ReadLastOffset)
}

func (kafkaGo) read(t *testing.T, topic string, offset int64, deliver func(record)) error {
	consumer := kafkago.NewReader(kafkago.ReaderConfig{Brokers: brokers(), Topic: topic, MaxWait: 500 * time.Millisecond})
	t.Cleanup(func() { must(t, consumer.Close()) })
	if err := consumer.SetOffset(offset); err != nil {
		return err
	}
	go func() {
		for message, err := consumer.ReadMessage(t.Context()); err == nil; message, err = consumer.ReadMessage(t.Context()) {
			deliver(record{string(message.Key), message.Offset})
		}
	}()
	return nil
}
