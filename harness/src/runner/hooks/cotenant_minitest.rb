# frozen_string_literal: true

module Cotenant
  # Follows minitest, and so Rails's runner.
  module MinitestTest
    TURNS = ENV.fetch("COTENANT_ONE_AT_A_TIME", "").empty? ? nil : Thread::Mutex.new

    def self.file_of(kind, method)
      kind.instance_method(method).source_location&.first || "."
    end

    def self.name_of(kind, method)
      "#{Cotenant.relative(file_of(kind, method))}::#{kind.name}::#{method}"
    end

    def run
      return super if Cotenant.running

      outcome = nil
      work = proc { Cotenant.follow(MinitestTest.name_of(self.class, name)) { cotenant_result(outcome = super()) } }
      TURNS ? TURNS.synchronize(&work) : work.call
      outcome
    end

    def after_setup
      super
      Cotenant.mark(:body)
    end

    def before_teardown
      Cotenant.mark(:teardown)
      super
    end

    private

    def cotenant_result(outcome)
      return { outcome: outcome.skipped? ? "skipped" : "passed" } if outcome.skipped? || outcome.passed?

      Cotenant.failure(outcome.failure.error, File.expand_path(MinitestTest.file_of(self.class, name)))
    end
  end

  # Leaves out the tests that cotenant has not asked for.
  module MinitestSelection
    def runnable_methods
      super.select { |method| Cotenant.wanted?(MinitestTest.name_of(self, method)) }
    end
  end

  Minitest::Test.prepend(MinitestTest)
  Minitest::Test.singleton_class.prepend(MinitestSelection)
end
