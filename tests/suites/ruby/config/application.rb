# frozen_string_literal: true

require "rails"
require "active_record/railtie"
require "rails/test_unit/railtie"

module Shop
  # As little of Rails as runs tests against a database.
  class Application < Rails::Application
    config.root = File.expand_path("..", __dir__)
    config.eager_load = false
    config.logger = Logger.new(nil)
    config.active_record.maintain_test_schema = false
  end
end
