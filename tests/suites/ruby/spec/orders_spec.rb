# frozen_string_literal: true

require "pg"
require "securerandom"

RSpec.describe "orders" do
  let(:db) { PG.connect(ENV.fetch("DATABASE_URL")) }
  let(:key) { SecureRandom.uuid }

  after { db.close }

  describe "ingest" do
    before { db.exec_params("INSERT INTO batch_lines (batch_id, sku) VALUES ($1, 'bolt')", [key]) }
    after { db.exec_params("DELETE FROM batch_lines WHERE batch_id = $1", [key]) }

    it("flawed count") { expect(db.exec("SELECT FROM batch_lines").ntuples).to eq(1) }
    it { expect(db.exec_params("SELECT FROM batch_lines WHERE batch_id = $1", [key]).ntuples).to eq(1) }
  end

  describe "projection" do
    let!(:writer) { PG.connect(ENV.fetch("DATABASE_URL")) }
    let(:worker) { Thread.new(key) { |id| writer.exec_params("INSERT INTO order_views VALUES ($1)", [id]) } }

    before { db }
    after { worker.join && writer.close }

    def projected?
      db.exec_params("SELECT FROM order_views WHERE order_id = $1", [key]).ntuples == 1
    end

    it "flawed sleep" do
      worker
      sleep 0.3 # the bet
      expect(projected?).to be(true)
    end

    it "sound poll" do
      worker
      sleep 0.02 until projected?
    end
  end
end
