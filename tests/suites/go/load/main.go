// Load produces or consumes records as fast as it can, and prints how many it did in a second.
// Producing creates the topic, and consuming deletes it.
//
//	load produce|consume TOPIC COUNT SIZE
//
// Every connection goes to KAFKA_BROKERS, whatever the broker advertises, so that a plain TCP proxy is not bypassed.
package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	ctx, address := context.Background(), os.Getenv("KAFKA_BROKERS")
	topic, count, size := os.Args[2], must(strconv.Atoi(os.Args[3])), must(strconv.Atoi(os.Args[4]))
	dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	client := must(kgo.NewClient(kgo.SeedBrokers(address), kgo.Dialer(dial), kgo.DefaultProduceTopic(topic),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.DisableClientMetrics(), kgo.MetadataMinAge(10*time.Millisecond)))
	defer client.Close()

	var started time.Time
	if os.Args[1] == "produce" {
		admin, value := kadm.NewClient(client), make([]byte, size)
		must(admin.CreateTopic(ctx, 1, 1, nil, topic))
		// A new topic is unknown for a moment.
		for attempt := 1; client.ProduceSync(ctx, kgo.SliceRecord(value)).FirstErr() != nil; attempt++ {
			if attempt == 1000 {
				log.Fatal("the topic takes no record")
			}
		}
		started = time.Now()
		for range count {
			client.Produce(ctx, kgo.SliceRecord(value), func(record *kgo.Record, err error) { must(record, err) })
		}
		must(0, client.Flush(ctx))
	} else {
		must(0, client.Ping(ctx))
		started = time.Now()
		client.AddConsumeTopics(topic)
		for seen := 0; seen <= count; {
			fetches := client.PollFetches(ctx)
			seen += must(fetches.NumRecords(), fetches.Err())
		}
	}
	fmt.Printf("rate = %f\n", float64(count)/time.Since(started).Seconds())
	if os.Args[1] == "consume" {
		must(kadm.NewClient(client).DeleteTopic(ctx, topic))
	}
}
