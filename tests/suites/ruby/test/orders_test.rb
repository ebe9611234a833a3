# frozen_string_literal: true

require_relative "../config/application"
Rails.application.initialize!
require "rails/test_help"

BatchLine = Class.new(ActiveRecord::Base)
OrderView = Class.new(ActiveRecord::Base)

class IngestTest < ActiveSupport::TestCase
  setup { @line = BatchLine.create!(batch_id: SecureRandom.uuid, sku: "bolt") }

  test("flawed count") { assert_equal 1, BatchLine.count }
  test("sound count") { assert_equal 1, BatchLine.where(batch_id: @line.batch_id).count }
end

class ProjectionTest < ActiveSupport::TestCase
  self.use_transactional_tests = false

  setup { OrderView.new(order_id: @order = SecureRandom.uuid) }
  teardown { @worker.join }

  def project
    @worker = Thread.new { OrderView.connection_pool.with_connection { OrderView.create!(order_id: @order) } }
  end

  test "flawed sleep" do
    project
    sleep 0.4 # the bet
    assert OrderView.exists?(order_id: @order)
  end

  test "sound poll" do
    project
    sleep 0.02 until OrderView.exists?(order_id: @order)
    assert @worker.join
  end
end
