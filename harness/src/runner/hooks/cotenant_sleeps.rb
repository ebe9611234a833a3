# frozen_string_literal: true

module Cotenant
  # Reports each sleep of the running test's own thread, with its place in the project.
  module Sleeps
    SHORTENED = ENV.fetch("COTENANT_SHORTENED", "").split("\n")
    SHORT = ENV.fetch("COTENANT_SLEEPS").to_f / 1000
    SLEEP = Kernel.method(:sleep)

    class << self
      def sleep(*arguments)
        seconds = arguments.first
        stack = Cotenant.running && seconds.is_a?(Numeric) && seconds.positive? && project_stack
        return SLEEP.call(*arguments) unless stack

        id = @count = @count.to_i + 1
        seconds = SHORT if SHORTENED.include?(stack)
        Cotenant.send_message(sleep: { id: id, is_own: true, site: { stack: stack, ms: seconds.to_f * 1000 } })
        SLEEP.call(seconds).tap { Cotenant.send_message(sleep: { id: id, is_own: true }) }
      end

      private

      # Nothing if it is a library that sleeps. What is further out than the hook has started the runner.
      def project_stack
        frames = caller_locations.drop_while { |frame| frame.path == __FILE__ }
        frames = frames.take_while { |frame| !frame.path.end_with?("cotenant_hook.rb") }
        return unless frames.first && Cotenant.project?(frames.first)

        own = frames.select { |frame| Cotenant.project?(frame) }
        own.map { |frame| "#{Cotenant.relative(frame.path)}:#{frame.lineno}" }.uniq.join(" < ")
      end
    end

    [Kernel, Kernel.singleton_class].each do |owner|
      owner.remove_method(:sleep)
      owner.define_method(:sleep) { |*arguments| Sleeps.sleep(*arguments) }
    end
    Kernel.send(:private, :sleep)
  end
end
